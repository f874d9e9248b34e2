"""Kriging averaged over its plausible settings: which logs, which trend, which lengths, how much noise."""
