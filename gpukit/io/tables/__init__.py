"""Count tables in text, as people and their programs save them."""
