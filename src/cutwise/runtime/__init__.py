"""How work runs: compiled, on threads, with progress."""
