"""A model's ONNX graph, made without torch from a weightless graph and the model file's tensors.

A weightless graph depends on the architecture alone. Those of the bundled models come with the
package. Any other is exported on first use and kept in the user's cache folder, where it also
serves every later model of that architecture.

After changing a bundled model's architecture, run `python -m geodamage.networks.graphs [NAME...]`.
"""

from __future__ import annotations

import hashlib
import json
import logging
import sys
import zlib
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING

import platformdirs
from safetensors.numpy import load_file

from ..errors import OutputError
from ..files import new_file
from .card import Card
from .modelfile import Model, bundled_models, load_model

if TYPE_CHECKING:
    import torch

__all__ = ["GraphKind", "bundled_kinds", "graph_for", "network_of"]

log = logging.getLogger(__name__)
_BUNDLED = Path(__file__).parent.parent / "models"


@dataclass(frozen=True)
class GraphKind:
    """All that a weightless graph depends on."""

    card: Card
    basis: str
    features: bool
    """Whether it gives a grader's logits and features, instead of probabilities."""

    @property
    def file_name(self) -> str:
        card = self.card
        facts = [card.network, len(card.classes), card.sees_obscured, card.mean, card.std]
        text = json.dumps([*facts, card.input_shape(self.basis), self.features], sort_keys=True)
        return f"{card.kind}-{hashlib.sha256(text.encode()).hexdigest()[:16]}.graph"


@cache
def _cache_folder() -> Path:
    """Return a folder that changes with the networks' code, so that no graph in it is stale."""
    code = b"".join(path.read_bytes() for path in sorted(Path(__file__).parent.glob("*.py")))
    return Path(platformdirs.user_cache_dir("geodamage"), hashlib.sha256(code).hexdigest()[:16])


def graph_for(model: Model, basis: str, features: bool) -> bytes:
    """Return a model's graph, or raise `ExportError` if ONNX cannot express it."""
    kind = GraphKind(model.card, basis, features)
    # The filled graph is kept too, as importing onnx would add half a second to every run.
    path = _cache_folder() / f"{model.sha256[:32]}-{kind.file_name}.filled"
    with suppress(OSError, zlib.error):
        return zlib.decompress(path.read_bytes())
    graph = _with_weights(model, kind)
    _keep(path, graph)
    return graph


def _with_weights(model: Model, kind: GraphKind) -> bytes:
    from .weightless import filled  # imports onnx

    weights = load_file(model.path)
    cached = _cache_folder() / kind.file_name
    for path in (_BUNDLED / kind.file_name, cached):
        # A file that is damaged, or that these weights do not fit, is passed over.
        with suppress(OSError, zlib.error, KeyError):
            return filled(zlib.decompress(path.read_bytes()), weights)
    from .tracing import weightless_graph  # imports torch

    log.debug("Exporting %s to ONNX, which is done once for each architecture.", model.path.name)
    graph = weightless_graph(model.network(), model.card, kind.basis, kind.features)
    _keep(cached, graph)
    return filled(graph, weights)


def _keep(path: Path, graph: bytes) -> None:
    """Put a graph in the cache, if that can be written. Level 0 adds only a checksum."""
    with suppress(OutputError), new_file(path) as draft:
        draft.write_bytes(zlib.compress(graph, 0))


def bundled_kinds() -> Iterator[tuple[Model, GraphKind]]:
    """Yield the graphs that come with the package, which include those of an adapted grader."""
    for model in map(load_model, bundled_models()):
        card = model.card
        adapted = replace(card, network={**card.network, "adapted": True})
        for basis in card.bases:
            yield model, GraphKind(card, basis, features=False)
            if card.features:
                yield model, GraphKind(card, basis, features=True)
                yield model, GraphKind(adapted, basis, features=True)


def network_of(model: Model, kind: GraphKind) -> torch.nn.Module:
    """Return the network for a bundled graph. Layers that adapting would add are left untrained."""
    from .architectures import build

    network = build(kind.card, pretrained=False)
    network.load_state_dict(model.network().state_dict(), strict=False)
    return network.eval()


def _remake_bundled(names: list[str]) -> None:
    from .tracing import weightless_graph

    made = set()
    for model, kind in bundled_kinds():
        made.add(_BUNDLED / kind.file_name)
        if names and model.path.stem not in names:
            continue
        graph = weightless_graph(network_of(model, kind), kind.card, kind.basis, kind.features)
        (_BUNDLED / kind.file_name).write_bytes(zlib.compress(graph, 9))
        print(f"{kind.file_name}: {model.path.name}, {kind.basis}")
    for stale in set(_BUNDLED.glob("*.graph")) - made:
        stale.unlink()


if __name__ == "__main__":
    _remake_bundled(sys.argv[1:])
