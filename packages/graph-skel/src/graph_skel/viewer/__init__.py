"""What the pages are told of a graph, and their templates. `graph_skel.pages` is the front."""
