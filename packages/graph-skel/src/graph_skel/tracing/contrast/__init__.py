"""Why two prompts differ: a graph over heads and neurons, with attention free to change."""
