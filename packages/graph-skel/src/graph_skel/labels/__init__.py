"""Reading, comparing and writing the names of nodes and groups."""
