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
    from .api.adapt import adapt
    from .api.assessment import Assessment
    from .api.convert import convert
    from .api.crop import crop
    from .api.evaluate import evaluate
    from .api.explain import explain
    from .api.infer import infer
    from .api.report import report
    from .api.review import review
    from .api.segment import segment
    from .api.spread import spread
    from .api.train import train
    from .api.update import update
    from .api.web_map import web_map
    from .networks import load_model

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
    "convert",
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
    "update",
    "web_map",
]

_HOMES = {
    "Assessment": "api.assessment",
    "load_model": "networks",
    "adapt": "api.adapt",
    "convert": "api.convert",
    "crop": "api.crop",
    "evaluate": "api.evaluate",
    "explain": "api.explain",
    "infer": "api.infer",
    "report": "api.report",
    "review": "api.review",
    "segment": "api.segment",
    "spread": "api.spread",
    "train": "api.train",
    "update": "api.update",
    "web_map": "api.web_map",
}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'geodamage' has no attribute {name!r}")
    return getattr(import_module(f".{_HOMES[name]}", __name__), name)


def __dir__() -> list[str]:
    return [*__all__, "__version__"]
