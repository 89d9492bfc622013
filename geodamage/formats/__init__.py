"""Writers of COG, GeoPackage, QGIS and table files, and atomic publishing."""
