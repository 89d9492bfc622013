"""Any raster input as one scene: its grid, ground pixel size, valid mask and 8-bit RGB reads."""

from .inputs import RASTER_SUFFIXES, ImageryOptions, Rasters, open_scene, open_scenes
from .scene import Pixels, Scene, View
from .source import Source

__all__ = [
    "RASTER_SUFFIXES",
    "ImageryOptions",
    "Pixels",
    "Rasters",
    "Scene",
    "Source",
    "View",
    "open_scene",
    "open_scenes",
]
