"""Time and peak memory of taking one town's buildings from a regional file.

    python benchmarks/regional_layers.py [ROWS]

It writes ROWS made-up outlines (5,000,000 by default) in each published form, and reads each in a
new process. The town is 5 km across, and the region 200 km.
"""

import gzip
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import psutil
import pyarrow as pa
import pyarrow.parquet as pq
import shapely

STEP = 100_000
FEATURE = '{{"type": "Feature", "properties": {{"height": -1.0}}, "geometry": {}}}\n'
READ = """
import sys, pyproj
from affine import Affine
from geodamage.grid import Grid
from geodamage.layers import LayerOptions, read_buildings
grid = Grid(pyproj.CRS(32610).to_wkt(), Affine(0.5, 0, 540e3, 0, -0.5, 4300e3), 10_000, 10_000)
found = read_buildings(sys.argv[1], LayerOptions(), grid)
print(f"{len(found.frame):,} kept, {found.left_out:,} left out", end="")
"""


def write(folder, rows):
    random = np.random.default_rng(0)
    schema = pa.schema({"geometry": pa.binary()})
    (folder / "parts").mkdir()
    with (
        gzip.open(folder / "microsoft.csv.gz", "wt", 1) as microsoft,
        gzip.open(folder / "google.csv.gz", "wt", 1) as google,
        pq.ParquetWriter(folder / "parts/part-0.parquet", schema) as parquet,
    ):
        google.write("latitude,longitude,area_in_meters,confidence,geometry,full_plus_code\n")
        for start in range(0, rows, STEP):
            x, y = random.uniform((-123.5, 38), (-121.2, 39.8), (min(STEP, rows - start), 2)).T
            shapes = shapely.box(x, y, x + 1e-4, y + 1e-4)
            microsoft.writelines(map(FEATURE.format, shapely.to_geojson(shapes)))
            line = '{:.8f},{:.8f},96.5,0.8,"{}",84CVQ2X2+2X2X\n'
            google.writelines(map(line.format, y, x, shapely.to_wkt(shapes, 13)))
            parquet.write_table(pa.table([shapely.to_wkb(shapes)], schema=schema))


def measure(path):
    started = time.perf_counter()
    process = psutil.Popen([sys.executable, "-c", READ, path], stdout=subprocess.PIPE, text=True)
    peak = 0
    while process.poll() is None:
        peak = max(peak, process.memory_info().rss)
        time.sleep(0.02)
    seconds = time.perf_counter() - started
    print(f"{path.name:<18}{seconds:6.1f} s{peak / 1e6:6.0f} MB   {process.stdout.read()}")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        write(Path(scratch), int(sys.argv[1]) if sys.argv[1:] else 5_000_000)
        for source in sorted(Path(scratch).iterdir()):
            measure(source)
