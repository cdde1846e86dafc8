"""Tall dense matrices in files and in memory, read a few rows at a time."""
