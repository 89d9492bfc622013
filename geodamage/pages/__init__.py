"""The map, report, review and evaluation pages. Their web sources are in `web/`."""
