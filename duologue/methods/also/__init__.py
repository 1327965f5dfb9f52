"""ALSO and its baselines: a controller that chooses a strategy for a seat, turn by turn."""
