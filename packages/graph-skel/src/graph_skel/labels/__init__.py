"""Writing labels for features and names for groups."""
