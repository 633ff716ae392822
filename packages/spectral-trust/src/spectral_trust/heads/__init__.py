"""What every kind of head has in common: its interface, and the verdict that it gives."""
