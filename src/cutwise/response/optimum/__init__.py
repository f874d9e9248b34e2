"""The best settings: where they may lie, what is asked of them, and the search."""
