"""Recipes, the one training loop, and the tasks that give it data and a loss."""
