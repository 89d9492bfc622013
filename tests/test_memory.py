"""A run's real memory, GDAL's and the runtime's included, does not grow with its raster."""

import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor, wait

import numpy as np
import psutil
import rasterio
from helpers import ORIGIN, UTM

JOB = """
import sys, geodamage, torch
from geodamage.networks import foreign
foreign._TILES_WORTH_EXPORTING = 10**9  # Both rasters take the same runtime.
network = torch.nn.Conv2d(3, 1, 1)
for name in map(str.strip, sys.stdin):
    geodamage.segment(name, network, name + ".tif", 256, 0, block=768, workers=1)
    print(flush=True)
"""


def stripes(path, side):
    row = np.broadcast_to((np.arange(side) // 50 % 200 + 20).astype(np.uint8), (3, 512, side))
    with rasterio.open(
        path, "w", "GTiff", side, side, 3, UTM, ORIGIN, "uint8", tiled=True, compress="packbits"
    ) as raster:
        for top in range(0, side, 512):
            raster.write(row, window=((top, top + 512), (0, side)))
    return path


def test_memory_does_not_grow_with_the_raster(tmp_path):
    # Both rasters outgrow this cache, as large ones do the default. The second setting stops
    # glibc from keeping a random 50 MB or so of freed memory for each thread.
    environment = {**os.environ, "GDAL_CACHEMAX": "16", "MALLOC_ARENA_MAX": "1"}
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    peaks = []
    with (
        psutil.Popen([sys.executable, "-c", JOB], env=environment, **pipes) as process,
        ThreadPoolExecutor(1) as pool,
    ):
        for side in (4096, 12288):
            print(stripes(tmp_path / f"{side}.tif", side), file=process.stdin, flush=True)
            finished = pool.submit(process.stdout.readline)
            sizes = []
            while wait([finished], 0.02).not_done:
                sizes.append(process.memory_info().rss)
            assert finished.result() == "\n"
            peaks.append(max(sizes))
    assert peaks[1] - peaks[0] < 0.3 * (12288**2 - 4096**2), "a whole mask takes a byte a pixel"
