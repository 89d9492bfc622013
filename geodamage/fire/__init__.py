"""Wildfire spread: the landscape, the simulator, and its learned twin."""
