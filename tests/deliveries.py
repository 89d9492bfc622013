"""The sample in the forms in which imagery is delivered, and checks of what is made of them."""

import json

import numpy as np
import pytest
import shapely
from helpers import AFTER, BEFORE, at, layer, read, save
from servers import serving

from geodamage import remote
from geodamage.imagery import ImageryOptions, open_scene, take_inventory

PRE, POST = read(BEFORE), read(AFTER)
GRID = open_scene(AFTER).grid
HEIGHT, WIDTH = POST.shape[1:]
EVENT = "2024-09-10"


@pytest.fixture(name="server")
def server_fixture(tmp_path_factory, monkeypatch):
    """A server with an empty folder, an empty cache, and no patience with faults."""
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    monkeypatch.setenv("GEODAMAGE_CACHE", str(tmp_path_factory.mktemp("cache")))
    monkeypatch.setattr(remote, "PAUSES", (0.01, 0.01))
    with serving(tmp_path_factory.mktemp("served")) as server:
        yield server


def sort(rasters, bands=None, gsd=None, **options):
    return take_inventory(rasters, ImageryOptions(bands=bands, gsd=gsd), **options)


def picture(scene, grid=GRID):
    return scene.on(grid).read(grid.box).rgb.transpose(2, 0, 1)


def shows(scene, data, tolerance=0):
    return np.abs(picture(scene) - data.astype(int)).mean() <= tolerance


def reasons(inventory):
    """Return why each file was left out, by its own name."""
    entries = inventory.listing.of_role("left-out")
    return {entry.name.replace("\\", "/").split("/")[-1]: entry.reason for entry in entries}


def write_json(path, document):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(json.dumps(document))
    return path


def item(name, day, assets, box=(0, 0, WIDTH, HEIGHT), **properties):
    """Return a STAC item whose footprint is a box of the sample's pixels."""
    area = layer([shapely.box(*box)]).to_crs(4326).geometry[0]
    return {
        "type": "Feature",
        "stac_version": "1.0.0",
        "id": name,
        "bbox": area.bounds,
        "geometry": area.__geo_interface__,
        "properties": {"datetime": f"{day}T19:00:00Z", **properties},
        "links": [],
        "assets": {
            key: asset if isinstance(asset, dict) else {"href": asset}
            for key, asset in assets.items()
        },
    }


def catalog(hrefs, relation="item", **fields):
    links = [{"rel": relation, "href": href} for href in hrefs]
    about = {"type": "Catalog", "stac_version": "1.0.0", "id": "event", "description": "An event"}
    return {**about, "links": links, **fields}


def maxar(folder):
    """Write two dates as Maxar's open data has them, and return the catalog's path."""
    hrefs = []
    for day, name, data in [
        ("2023-06-01", "1030010055AA0100", PRE),
        ("2024-09-15", "1030010071BB0200", POST),
    ]:
        stem, wide = f"ard/10/120020223032/{day}/{name}", data.astype("uint16") * 8
        save(folder / f"{stem}-visual.tif", data, tiled=True)
        save(folder / f"{stem}-pan.tif", wide.mean(0, keepdims=True).astype("uint16"))
        coarse = at(0, 0) @ at(0, 0).scale(4)
        save(folder / f"{stem}-ms.tif", wide[[2, 1, 0, 1], ::4, ::4], coarse)
        assets = {
            "ms_analytic": {"href": f"./{name}-ms.tif", "roles": ["data"]},
            "pan_analytic": {"href": f"./{name}-pan.tif", "roles": ["data"]},
            "visual": {"href": f"./{name}-visual.tif", "roles": ["visual"]},
        }
        write_json(folder / f"{stem}.json", item(name, day, assets))
        hrefs.append(f"./{stem}.json")
    owner = [{"name": "Maxar", "roles": ["licensor"]}]
    return write_json(
        folder / "catalog.json", catalog(hrefs, license="CC-BY-NC-4.0", providers=owner)
    )
