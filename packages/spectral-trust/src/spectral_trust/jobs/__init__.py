"""Long runs over a table: batches, chunks and resuming."""
