"""Metrics, and the comparison of models and maps with the truth."""
