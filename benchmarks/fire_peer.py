"""Runs pyretechnics, an independent model of fire spread, to compare geodamage with.

It needs an environment of its own, with `pip install pyretechnics==2026.10.20`, which compiles.

    python benchmarks/fire_peer.py rates > tests/reference/pyretechnics-rates.csv
    python benchmarks/fire_peer.py burn JOB.npz RESULT.npz

`fire_speed.py` writes the jobs and calls the second form.
"""

import csv
import sys
import time

import numpy as np
from pyretechnics import burn_cells, eulerian_level_set
from pyretechnics.space_time_cube import SpaceTimeCube

FUELS = np.r_[101:110, 121:125, 141:150, 161:166, 181:190, 201:205].tolist()
COLUMNS = "wind from slope aspect dead herb woody cover density height base".split()  # noqa: SIM905
# Units: m/s at 10 m, degrees, rise over run, degrees, four percentages, kg/m3, m and m.
SURFACE_CASES = [
    (0, 0, 0, 0, 6, 60, 90, 0, 0, 0, 0),
    (2, 270, 0, 0, 3, 30, 60, 0, 0, 0, 0),
    (5, 200, 0.2, 200, 6, 60, 90, 0, 0, 0, 0),
    (10, 45, 0.4, 150, 9, 90, 120, 0, 0, 0, 0),
    (20, 270, 0, 0, 6, 60, 90, 0, 0, 0, 0),
    (0, 0, 0.7, 300, 4, 120, 150, 0, 0, 0, 0),
    (8, 10, 0.6, 170, 11, 45, 75, 0, 0, 0, 0),
    (15, 120, 0.3, 80, 6, 60, 90, 35, 0, 18, 0),
]
CROWN_CASES = [
    (wind, 270, slope, 270, 6, 60, 90, 60, density, 20, base)
    for wind, slope in ((3, 0), (8, 0.3), (20, 0))
    for density, base in ((0.05, 0.5), (0.2, 0.5), (0.2, 10))
]


def cubes(shape, fuel, given):
    values = {
        "fuel_model": fuel,
        "slope": given["slope"],
        "aspect": given["aspect"],
        "canopy_cover": given["cover"] / 100,
        "canopy_height": given["height"],
        "canopy_base_height": given["base"],
        "canopy_bulk_density": given["density"],
        "wind_speed_10m": given["wind"] * 3.6,
        "upwind_direction": given["from"],
        "fuel_moisture_dead_1hr": given["dead"] / 100,
        "fuel_moisture_dead_10hr": (given["dead"] + 1) / 100,
        "fuel_moisture_dead_100hr": (given["dead"] + 2) / 100,
        "fuel_moisture_live_herbaceous": given["herb"] / 100,
        "fuel_moisture_live_woody": given["woody"] / 100,
        "foliar_moisture": 1.0,
    }
    return {
        name: SpaceTimeCube(shape, value.astype("float32") if np.ndim(value) else float(value))
        for name, value in values.items()
    }


def rates():
    """Print the head's velocity and the rates of a front that faces sideways and back, in m/min."""
    table = csv.writer(sys.stdout, lineterminator="\n")
    table.writerow(["fuel", *COLUMNS, "head_east", "head_north", "head", "flank", "back"])
    cases = [(fuel, case) for case in SURFACE_CASES for fuel in FUELS]
    cases += [(fuel, case) for case in CROWN_CASES for fuel in (145, 165, 188)]
    for fuel, case in cases:
        given = dict(zip(COLUMNS, case, strict=True))
        cell = cubes((1, 1, 1), fuel, given)
        head = burn_cells.burn_cell_as_head_fire(cell, (0, 0, 0))
        heading = np.array(head["spread_direction"])
        downhill = np.radians(given["aspect"])
        normal = [given["slope"] * np.sin(downhill), given["slope"] * np.cos(downhill), 1]
        results = [*heading[:2] * head["spread_rate"], head["spread_rate"]]
        for east, north, _ in (np.cross(heading, normal), -heading):
            azimuth = np.degrees(np.arctan2(east, north)) % 360
            results.append(
                burn_cells.burn_cell_toward_azimuth(cell, (0, 0, 0), azimuth)["spread_rate"]
            )
        table.writerow([fuel, *case, *(f"{value:.4g}" for value in results)])


def burn(job_path, result_path):
    """Burn a job whose rows run from north to south, and save the hours of arrival."""
    with np.load(job_path) as job:
        given = {name: value[::-1] if value.ndim else value for name, value in job.items()}
    size = float(given["cell_size"])
    north, east = np.gradient(given["elevation"], size)
    given["slope"] = np.hypot(east, north)
    given["aspect"] = np.degrees(np.arctan2(-east, -north)) % 360
    shape = (1, *east.shape)
    minutes = 60 * float(given["hours"])

    start = time.process_time()
    state = eulerian_level_set.SpreadState(shape)
    for row, col in np.argwhere(given["ignition"]).tolist():
        state.ignite_cell((row, col))
    result = eulerian_level_set.spread_fire_with_phi_field(
        cubes(shape, given["fuel"], given), state, (2 * minutes, size, size), 0, minutes
    )
    seconds = time.process_time() - start
    arrival = result["spread_state"].get_full_matrices()["time_of_arrival"]
    np.savez(result_path, arrival=arrival[::-1] / 60, seconds=seconds)


if __name__ == "__main__":
    if sys.argv[1] == "rates":
        rates()
    else:
        burn(*sys.argv[2:])
