"""The geodamage plugin for QGIS.

QGIS has a Python of its own, so the plugin runs the `geodamage` command instead of importing it.
"""

from __future__ import annotations

from qgis.gui import QgisInterface

from .plugin import Plugin


def classFactory(iface: QgisInterface | None) -> Plugin:
    """Return the plugin. QGIS calls this, with no interface if it is `qgis_process`."""
    return Plugin(iface)
