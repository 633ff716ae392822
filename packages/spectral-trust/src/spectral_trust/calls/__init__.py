"""Tool calls: finding them in a response, and checking them against their tools."""
