"""Delimited text: one reader for tables and recordings, and a header reader for each program."""
