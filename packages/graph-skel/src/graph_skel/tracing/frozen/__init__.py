"""Why one prompt gives its prediction: a graph over neurons, with attention held fixed."""
