"""The footprints of steps, added up into a plan."""
