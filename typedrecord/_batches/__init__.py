"""Records as columns: reading, checking and writing them."""
