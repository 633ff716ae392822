"""How much each node matters, which nodes to keep, and how much a choice of nodes explains."""
