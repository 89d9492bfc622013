"""From a building's chips to its grade, with alignment, doubt and adaptation."""
