"""Feature families: what a family is, what it is given to read, and the built-in ones."""
