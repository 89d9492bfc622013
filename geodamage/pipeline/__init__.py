"""The order of stages, their workers, and resuming."""
