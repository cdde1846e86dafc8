"""Passes on a Dask cluster. Importing these modules imports no Dask."""
