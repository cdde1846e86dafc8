"""An index that answers queries: inverted lists, re-ranked from the rows themselves."""
