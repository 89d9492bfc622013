"""What a run leaves behind: GeoTIFF, GeoPackage, QGIS project, web map, report and reviews."""
