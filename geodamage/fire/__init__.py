"""Wildfire spread: the landscape, three engines that burn it, and the sum of their runs.

`physical` is the default engine, `automaton` is a cellular automaton, and `learned` rolls a fire
forward with a network that was trained on the automaton's `sequences`.
"""
