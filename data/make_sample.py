"""Renders the synthetic sample: a suburb before and after a fire, with its outlines and points.

Run `python data/make_sample.py`. Nothing here is real imagery, and no score is taken from it.
"""

from __future__ import annotations

import itertools
from dataclasses import dataclass
from pathlib import Path

import cv2
import geopandas as gpd
import numpy as np
import rasterio
import shapely
from affine import Affine
from shapely import affinity

GSD, WIDTH, HEIGHT, FINE = 0.5, 900, 640, 3
PER_METRE = FINE / GSD
SHAPE = (HEIGHT * FINE, WIDTH * FINE)
CRS, TRANSFORM = "EPSG:32610", Affine(GSD, 0, 540_000, 0, -GSD, 4_300_000)
ROOFS = [
    (112, 108, 102),
    (88, 86, 84),
    (140, 128, 114),
    (132, 96, 78),
    (160, 158, 152),
    (104, 92, 80),
]
SUN = np.array([0.35, 0.94])  # Towards the sun, with y running south.


@dataclass
class House:
    wings: list[shapely.Polygon]
    drive: shapely.Polygon
    lawn: shapely.Polygon
    colour: np.ndarray
    kind: str
    damage: str = "no-damage"

    @property
    def outline(self) -> shapely.Polygon:
        return shapely.union_all(self.wings).simplify(0.05)


def noise(rng: np.random.Generator, metres: float) -> np.ndarray:
    """Return smooth noise of unit spread with features of about a given size."""
    size = [max(round(side / PER_METRE / metres), 2) for side in SHAPE]
    return cv2.resize(
        rng.standard_normal(size, np.float32), SHAPE[::-1], interpolation=cv2.INTER_CUBIC
    )


def paint(
    image: np.ndarray,
    shape: shapely.Geometry,
    colour: object,
    opacity: float = 1,
    soft: float = 0.1,
) -> None:
    """Blend a colour, or a whole picture, into an image under a shape given in metres."""
    box = np.array(shape.buffer(3 * soft + 1).bounds) * PER_METRE
    left, top, right, bottom = box.clip(0, SHAPE[::-1] * 2).astype(int)
    if right <= left or bottom <= top:
        return
    mask = np.zeros((bottom - top, right - left), np.float32)
    rings = shapely.get_rings(shapely.get_parts(shape))
    cv2.fillPoly(
        mask,
        [(np.array(r.coords) * PER_METRE - (left, top)).round().astype(np.int32) for r in rings],
        1,
    )
    mask = cv2.GaussianBlur(mask, (0, 0), soft * PER_METRE)[..., None] * opacity
    part, colour = image[top:bottom, left:right], np.asarray(colour, np.float32)
    part += ((colour[top:bottom, left:right] if colour.ndim == 3 else colour) - part) * mask


def lay_out(rng: np.random.Generator) -> tuple[shapely.Geometry, list[House]]:
    """Return winding streets, and the houses that face them."""
    xs = np.arange(-20, 480, 4.0)
    streets = [
        shapely.LineString(np.column_stack([xs, y + 13 * np.sin(xs / 70 + y / 200)]))
        for y in (58, 160, 262)
    ]
    avenue = shapely.LineString([(150, -10), (190, 330)])
    inner, houses = shapely.box(6, 6, WIDTH * GSD - 6, HEIGHT * GSD - 6), list[House]()
    for street, side, along in itertools.product(streets, (-1, 1), np.arange(10, 500, 29)):
        here, ahead = (np.array(street.interpolate(along + step).coords[0]) for step in (0, 1))
        turn = (
            np.degrees(np.arctan2(*(ahead - here)[::-1]))
            + (180 if side < 0 else 0)
            + rng.normal(0, 3)
        )
        width, depth, front = rng.uniform(15, 21), rng.uniform(10, 12.5), rng.uniform(18, 23)
        garage = rng.choice([-width / 2, width / 2 - 7.5])
        parts = [
            shapely.box(-width / 2, front, width / 2, front + depth),
            shapely.box(garage, front - rng.uniform(3, 6.5), garage + 7.5, front + depth / 2),
            shapely.box(garage + 1, 4, garage + 6.5, front),
            shapely.box(-12, 7, 12, front + depth + rng.uniform(4, 10)),
        ]
        main, wing, drive, lawn = (
            affinity.translate(affinity.rotate(p, turn, (0, 0)), *here) for p in parts
        )
        kind = "home" if rng.random() < 0.85 else "duplex"
        colour = np.array(ROOFS[rng.integers(len(ROOFS))]) * rng.uniform(0.9, 1.1)
        house = House([wing, main], drive, lawn, colour, kind)
        if (
            inner.contains(house.outline)
            and avenue.distance(house.outline) > 9
            and rng.random() < 0.93
        ):
            houses.append(house)
    return shapely.union_all([*streets, avenue]), houses


def roof(image: np.ndarray, house: House) -> None:
    """Paint a hipped roof, each face lit by its angle to the sun."""
    shadow = shapely.union_all(
        [affinity.translate(house.outline, *-SUN * step) for step in (1, 2, 3)]
    )
    paint(image, shadow, (24, 28, 30), 0.8, 0.25)
    for wing in house.wings:
        corners = np.array(wing.exterior.coords)[:4]
        sides = np.roll(corners, -1, axis=0) - corners
        lengths = np.linalg.norm(sides, axis=1)
        units = sides / lengths[:, None]
        ridge = corners + (units - np.roll(units, 1, axis=0)) * lengths.min() / 2
        for a, b in itertools.pairwise([0, 1, 2, 3, 0]):
            light = 1 + 0.17 * np.dot([units[a, 1], -units[a, 0]], SUN)
            paint(
                image,
                shapely.MultiPoint([corners[a], corners[b], ridge[a], ridge[b]]).convex_hull.buffer(
                    0.1
                ),
                house.colour * light,
            )


def rubble(image: np.ndarray, house: House, rng: np.random.Generator, ash: np.ndarray) -> None:
    """Paint a ragged heap of ash, with charred beams and bits of wall in and around it."""
    rim = shapely.get_coordinates(house.outline.segmentize(1.2))
    heap = (
        shapely.MultiPoint(rim + rng.normal(0, 0.7, rim.shape))
        .buffer(0.7)
        .union(house.outline.buffer(-1))
    )
    paint(image, house.outline.buffer(2.5), ash * 0.65, 0.6, 1.5)
    paint(image, heap, ash * rng.uniform(0.9, 1.1), 0.95, 0.4)
    for spot in rng.normal(house.outline.centroid.coords[0], 5.5, (70, 2)):
        piece = shapely.LineString([spot, spot + rng.normal(0, 0.9, 2)]).buffer(
            rng.uniform(0.15, 0.4)
        )
        if house.outline.distance(piece) < 2:
            paint(image, piece, rng.choice([60, 85, 110, 205]) * np.array([1, 0.95, 0.85]), 0.8)


def render(
    seed: int, roads: shapely.Geometry, houses: list[House], fire: shapely.Geometry | None
) -> np.ndarray:
    rng = np.random.default_rng(seed)
    grain = (1 + 0.06 * noise(rng, 25) + 0.06 * noise(rng, 5) + 0.06 * noise(rng, 1.3))[..., None]
    image = np.float32([112, 106, 80]) * grain
    for house in houses:
        paint(
            image,
            house.lawn,
            np.array([74, 90, 56]) * rng.uniform(0.8, 1.25),
            rng.uniform(0.4, 0.9),
            1,
        )
    ash = (
        np.float32([152, 144, 128])
        * (1 + 0.14 * noise(rng, 0.6) + 0.1 * noise(rng, 1.3) + 0.08 * noise(rng, 4))[..., None]
    )
    if fire:
        paint(image, fire, np.float32([82, 77, 66]) * grain**1.5, 0.88, 3)
    paint(image, roads.buffer(6.2), (146, 142, 132))
    for house in houses:
        paint(image, house.drive, np.array([156, 150, 138]) * rng.uniform(0.75, 1.1))
    paint(image, roads.buffer(4.6), np.float32([92, 92, 92]) * grain**0.3)
    for house in houses:
        if fire and house.damage == "destroyed":
            rubble(image, house, np.random.default_rng(round(house.outline.area * 100)), ash)
        else:
            roof(image, house)
    taken = shapely.union_all([roads.buffer(7), *(house.outline.buffer(2.5) for house in houses)])
    leaves = (1 + 0.22 * noise(rng, 1.2) + 0.15 * noise(rng, 4))[..., None]
    green, scorched = np.float32([48, 66, 42]) * leaves, np.float32([68, 64, 50]) * leaves
    for x, y, radius in rng.random((1700, 3)) * (WIDTH * GSD, HEIGHT * GSD, 3.2) + (0, 0, 1.3):
        crown = shapely.multipoints(rng.normal((x, y), radius / 2.5, (5, 2))).buffer(radius * 0.7)
        if not taken.contains(shapely.Point(x, y)):
            burnt = bool(fire and fire.contains(crown))
            paint(
                image,
                affinity.translate(crown, *-SUN * radius),
                (20, 25, 25),
                0.45 if burnt else 0.75,
                0.4,
            )
            paint(image, crown, scorched if burnt else green, 0.8 if burnt else 1, 0.3)
    image = cv2.resize(
        cv2.GaussianBlur(image, (0, 0), 0.9), (WIDTH, HEIGHT), interpolation=cv2.INTER_AREA
    )
    return (image + rng.normal(0, 2.5, image.shape)).clip(0, 255).astype(np.uint8)


def main(folder: Path) -> None:
    roads, houses = lay_out(np.random.default_rng(1))
    fire = (
        shapely.Polygon(
            [(130, -20), (190, 70), (165, 135), (255, 205), (300, 290), (470, 250), (470, -20)]
        )
        .buffer(-25)
        .buffer(25)
    )
    rng = np.random.default_rng(2)
    for house in houses:
        if fire.contains(house.outline.centroid) and rng.random() < 0.88:
            house.damage = "destroyed"
    profile = {"compress": "jpeg", "jpeg_quality": 92, "photometric": "ycbcr", "tiled": True}
    for name, burn, date in (("before", None, "2024-06-01"), ("after", fire, "2024-09-15")):
        with rasterio.open(
            folder / f"{name}.tif",
            "w",
            "GTiff",
            WIDTH,
            HEIGHT,
            3,
            CRS,
            TRANSFORM,
            "uint8",
            **profile,
        ) as raster:
            raster.write(render(3, roads, houses, burn).transpose(2, 0, 1))
            raster.update_tags(
                ACQUISITION_DATE=date, TIFFTAG_IMAGEDESCRIPTION="Synthetic sample, not real imagery"
            )
    to_map = (TRANSFORM @ Affine.scale(1 / GSD)).to_shapely()
    table = gpd.GeoDataFrame(
        {
            "parcel": [f"{n:05}" for n in range(1, len(houses) + 1)],
            "use": [h.kind for h in houses],
            "grade": [h.damage for h in houses],
        },
        geometry=[affinity.affine_transform(house.outline, to_map) for house in houses],
        crs=CRS,
    )
    table.to_crs(4326).to_file(folder / "outlines.geojson", COORDINATE_PRECISION=7)
    points = table.centroid.to_crs(4326)
    table.drop(columns="geometry").assign(
        longitude=points.x.round(7), latitude=points.y.round(7)
    ).to_csv(folder / "points.csv", index=False)


if __name__ == "__main__":
    main(Path(__file__).parent)
