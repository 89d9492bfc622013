"""`scenario.json`: what a scenario was made from, so that it can be made again.

It is meant for sharing, so it names files and not their folders.
"""

from __future__ import annotations

import json
from dataclasses import asdict, astuple
from pathlib import Path, PureWindowsPath
from typing import Any

from .. import __version__
from ..geodesy import crs_name
from ..imagery import Source
from ..networks import Model
from .scenario import Scenario
from .terrain import Terrain

__all__ = ["write_record"]

FORMAT = 1


def _about_raster(source: Source) -> dict[str, Any]:
    return {
        "name": PureWindowsPath(source.name).name,
        "gsd_m": round(source.grid.gsd, 4),
        "crs": crs_name(source.grid.crs),
        "size": (source.grid.width, source.grid.height),
    }


def _about_model(model: Model) -> dict[str, Any]:
    return {"name": model.card.name, "file": model.path.name, "sha256": model.sha256}


def write_record(
    path: Path, scenario: Scenario, terrain: Terrain, model: Model | None, seed: int
) -> None:
    ensemble = scenario.ensemble
    record = {
        "format": FORMAT,
        "geodamage": __version__,
        "engine": _about_model(model) if model else scenario.engine,
        "inputs": {
            name: [_about_raster(source) for source in layer.scene.sources]
            for name, layer in terrain.layers.items()
        },
        "parameters": {
            "landscape": scenario.landscape.fingerprint(),
            **terrain.constants,
            **asdict(scenario.settings),
            "wind": astuple(scenario.wind),
            "interval": ensemble.hours[0],
            "hours": ensemble.hours.tolist(),
            "runs": ensemble.runs,
            "seed": seed,
            "reach_m": round(scenario.reach_m, 3),
            "cell_size_m": scenario.landscape.grid.gsd,
        },
        "runs_that_went_out": len(ensemble.out_hours),
        "runs_that_left_the_rasters": len(ensemble.edge_hours),
        "summary": scenario.summary(),
    }
    path.write_text(json.dumps(record, indent=1), "utf-8")
