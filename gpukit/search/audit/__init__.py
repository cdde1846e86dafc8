"""Finding what is wrong with a tall dense matrix."""
