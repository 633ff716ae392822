"""Plain text as the checker reads it: sentences, statements and claims. It loads no torch."""
