"""Models of a table of experiments."""
