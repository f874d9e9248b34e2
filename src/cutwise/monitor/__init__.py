"""Watching machines while they cut. It advises and publishes, and never commands a machine."""
