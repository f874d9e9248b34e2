"""Learning machines and their validation. Nothing here knows about machining."""
