"""Recordings and tables, in and out."""
