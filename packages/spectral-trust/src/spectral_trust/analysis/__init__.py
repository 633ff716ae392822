"""From token ids to results: running the model, gathering the metrics, storing them."""
