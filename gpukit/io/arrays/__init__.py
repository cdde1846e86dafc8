"""Arrays in memory and in files, read a part at a time by many threads."""
