"""The GPUs that the driver reports. Asking starts no CUDA context."""

from dataclasses import dataclass
from functools import cache


@dataclass(frozen=True)
class Gpu:
    """One card, with the driver that runs it."""

    name: str
    capability: tuple[int, int]
    driver: str
    #: The newest CUDA that the driver supports, such as (13, 0).
    cuda: tuple[int, int]

    def describe(self) -> str:
        """Return its name and compute capability."""
        return "{} (compute capability {}.{})".format(self.name, *self.capability)


@cache
def find_gpus() -> tuple[Gpu, ...]:
    """Return the machine's NVIDIA GPUs; none when there is no driver."""
    import pynvml

    try:
        pynvml.nvmlInit()
        version = pynvml.nvmlSystemGetCudaDriverVersion()
        handles = map(pynvml.nvmlDeviceGetHandleByIndex, range(pynvml.nvmlDeviceGetCount()))
        return tuple(
            Gpu(
                name=pynvml.nvmlDeviceGetName(handle),
                capability=tuple(pynvml.nvmlDeviceGetCudaComputeCapability(handle)),
                driver=pynvml.nvmlSystemGetDriverVersion(),
                cuda=(version // 1000, version % 1000 // 10),
            )
            for handle in handles
        )
    except pynvml.NVMLError:
        return ()


def cuda_extra() -> str:
    """Name the extra that suits the driver."""
    return "cu13" if all(gpu.cuda >= (13, 0) for gpu in find_gpus()) else "cu12"
