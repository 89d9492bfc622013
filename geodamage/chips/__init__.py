"""Chip export: cutting with the source's own pixels, file formats, and annotations."""
