"""Building-by-building damage maps from post-disaster imagery.

Each function is loaded on first use, so that importing geodamage, and cropping, never need torch.
"""

from __future__ import annotations

from importlib import import_module
from typing import TYPE_CHECKING, Any

from .errors import (
    DatasetError,
    GeodamageError,
    ImageryError,
    LayerError,
    ModelError,
    OptionError,
    OutputError,
)

if TYPE_CHECKING:
    from .networks import load_model
    from .outputs.assessment import Assessment
    from .pipeline.cropping import crop
    from .pipeline.evaluating import evaluate
    from .pipeline.explaining import explain
    from .pipeline.inference import infer
    from .pipeline.products import report, review, web_map
    from .pipeline.regrading import adapt
    from .pipeline.scenarios import spread
    from .pipeline.segmenting import segment
    from .pipeline.teaching import train

__version__ = "0.1.0"
__all__ = [
    "Assessment",
    "DatasetError",
    "GeodamageError",
    "ImageryError",
    "LayerError",
    "ModelError",
    "OptionError",
    "OutputError",
    "adapt",
    "crop",
    "evaluate",
    "explain",
    "infer",
    "load_model",
    "report",
    "review",
    "segment",
    "spread",
    "train",
    "web_map",
]

_HOMES = {
    "Assessment": "outputs.assessment",
    "adapt": "pipeline.regrading",
    "crop": "pipeline.cropping",
    "evaluate": "pipeline.evaluating",
    "explain": "pipeline.explaining",
    "infer": "pipeline.inference",
    "load_model": "networks",
    "report": "pipeline.products",
    "review": "pipeline.products",
    "segment": "pipeline.segmenting",
    "spread": "pipeline.scenarios",
    "train": "pipeline.teaching",
    "web_map": "pipeline.products",
}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'geodamage' has no attribute {name!r}")
    return getattr(import_module(f".{_HOMES[name]}", __name__), name)


def __dir__() -> list[str]:
    return [*__all__, "__version__"]
