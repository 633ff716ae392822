"""How alike labels are: by their spelling, or by their sentence embeddings."""
