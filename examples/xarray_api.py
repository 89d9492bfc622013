"""Work from arrays and frames: assess a clipped DataArray, then run a fire towards the town."""

from pathlib import Path

import geopandas as gpd
import rioxarray

import geodamage

DATA = Path(__file__).parent.parent / "data"

after = rioxarray.open_rasterio(DATA / "after.tif").isel(x=slice(300, None))
homes = gpd.read_file(DATA / "outlines.geojson")
result = geodamage.infer(after, buildings=homes, output="array-assessment", overwrite=True)
print(result.buildings.groupby(["use", "final_damage"]).area_m2.sum())

mask = rioxarray.open_rasterio(result.folder / "damage.tif")
print(f"{(mask == 4).mean().item():.1%} of the ground is destroyed buildings")

burn = geodamage.spread(
    fuel=rioxarray.open_rasterio(DATA / "fuel.tif"),
    elevation=DATA / "elevation.tif",
    ignition=(-122.52, 38.862),
    wind_speed=6,
    wind_from=45,
    hours=8,
    buildings=homes,
    overwrite=True,
)
print((burn.sum(["y", "x"]) * 0.09).to_series().rename("expected hectares burnt"))
