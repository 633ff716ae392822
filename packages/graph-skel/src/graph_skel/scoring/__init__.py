"""How much each node matters, what it does, and how much a choice of nodes explains."""
