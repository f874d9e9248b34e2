"""Models to and from their file."""
