"""Each layout of a matrix, seen as compressed rows."""
