"""Designed experiments: plans, solver runs, Taguchi analysis and refinement."""
