"""The audit, as a job on stored rows."""

from __future__ import annotations

from typing import TYPE_CHECKING

from gpukit.engine.budget import Footprint
from gpukit.search.audit import diagnosis, gate
from gpukit.search.audit.survey import BYTES_A_ROW, merge_surveys, take_survey
from gpukit.vectors.rows import Job

if TYPE_CHECKING:
    from gpukit.engine.passes import Passes
    from gpukit.engine.pipeline import Counts
    from gpukit.search.audit.report import Audit
    from gpukit.search.audit.survey import Survey
    from gpukit.vectors.rows import Rows, View


def job(rows: Rows) -> Job:
    """Return what an audit holds."""
    nbytes = BYTES_A_ROW * rows.shape[0]
    return Job("audit", lambda _: Footprint(host=nbytes, relayed=nbytes), runs_on="rows")


def audit(rows: Rows) -> Audit:
    """Make the pass."""

    def work(counts: Passes) -> Audit:
        survey = merge_surveys(counts.each(_survey, view=rows.view))
        return diagnosis.diagnose(survey, rows.label, rows.dtype)

    return rows.spread(job(rows), work)


def _survey(counts: Counts, view: View) -> Survey:
    return take_survey(counts.backend, view.tall(counts))


def check(rows: Rows) -> None:
    """Refuse rows that are mostly degenerate, and warn of any other finding."""
    if not rows.projections:
        gate.refuse_by_sample(rows.label, rows.shape[0], rows.store.source.matrix.take)
    gate.require_usable(audit(rows))
