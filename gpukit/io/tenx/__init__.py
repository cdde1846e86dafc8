"""Cell Ranger's output, and files that imitate it."""
