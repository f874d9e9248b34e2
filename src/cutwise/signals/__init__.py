"""From samples to windows and features."""
