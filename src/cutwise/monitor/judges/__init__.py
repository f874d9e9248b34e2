"""From a finished cut to its row: by a model, or by the tool's own normal level."""
