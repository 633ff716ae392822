"""Dividing the kept nodes into supernodes. The methods on offer are in `methods`."""
