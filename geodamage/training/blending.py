"""Joins a grader on frozen features and a convolutional one into the model that is bundled.

python -m geodamage.training.blending FROZEN CONVOLUTIONAL OUTPUT
"""

from __future__ import annotations

import sys
from dataclasses import replace
from pathlib import Path

from ..files import new_file
from ..networks import Model, load_model
from ..networks.modelfile import serialize

__all__ = ["blend"]

_SECOND_SHARE = 0.5
_RIM = 14
"""The pixels on each side by which the blend's chip is wider than the frozen grader's."""


def blend(frozen: Model, convolutional: Model, path: Path) -> Model:
    """Write a model that averages both. Its chip covers the wider ground of the second."""
    first, second = frozen.card, convolutional.card
    assert first.chip and second.chip
    pixels = first.chip["pixels"] + 2 * _RIM
    network = {
        **first.network,
        "architecture": "blended-grader",
        "pixels": pixels,
        "middle_pixels": first.chip["pixels"],
        "second_encoder": second.network["encoder"],
        "second_pixels": second.chip["pixels"],
        "second_share": _SECOND_SHARE,
        "temperatures": [first.temperature["post"], second.temperature["post"]],
    }
    places = sorted({*first.training["places"], *second.training["places"]})
    card = replace(
        first,
        network=network,
        chip={**second.chip, "pixels": pixels},
        temperature=dict.fromkeys(first.bases, 1.0),
        familiar=second.familiar,
        scores={},
        training={**first.training, "places": places, "second_recipe": second.training["recipe"]},
    )
    weights = dict(frozen.network().state_dict())
    for name, value in convolutional.network().state_dict().items():
        weights[name.replace("body.", "body.second.", 1)] = value
    with new_file(path) as draft:
        draft.write_bytes(serialize(card, weights))
    return load_model(path)


if __name__ == "__main__":
    blend(load_model(sys.argv[1]), load_model(sys.argv[2]), Path(sys.argv[3]))
