"""Ways to partition the kept nodes into supernodes, one method a module."""
