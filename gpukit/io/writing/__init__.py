"""Writers: anndata's on-disk layout, a piece at a time, put in its place only when whole."""
