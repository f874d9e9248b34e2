"""Flank wear in mm and life left, tracked through each tool's cuts."""
