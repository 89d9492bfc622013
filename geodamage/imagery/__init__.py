"""Any raster input as one scene: its grid, ground pixel size, valid mask and 8-bit RGB reads."""

from .cached import ReadError
from .found import RASTER_SUFFIXES
from .inputs import Rasters, is_absent
from .inventory import Inventory, open_scene, open_unsorted, take_inventory
from .listing import Entry, Listing
from .opening import ImageryOptions
from .saved import SavedSource, gis_path, reopen_scene
from .scene import Pixels, Scene, View
from .source import Source

__all__ = [
    "RASTER_SUFFIXES",
    "Entry",
    "ImageryOptions",
    "Inventory",
    "Listing",
    "Pixels",
    "Rasters",
    "ReadError",
    "SavedSource",
    "Scene",
    "Source",
    "View",
    "gis_path",
    "is_absent",
    "open_scene",
    "open_unsorted",
    "reopen_scene",
    "take_inventory",
]
