"""Recipes, data sets, metrics and the one training loop."""
