"""Jupyter: reports made from the packaged notebook."""
