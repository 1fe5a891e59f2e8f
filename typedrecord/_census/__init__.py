"""What a dataset holds, counted in one pass. `info` prints it, and `report` draws it."""
