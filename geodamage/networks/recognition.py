"""Works out which network a set of weights belongs to, from their names and shapes."""

from __future__ import annotations

import warnings
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any

import segmentation_models_pytorch as smp
import torch
from torchvision import models

from ..errors import ModelError
from .converted import from_library

__all__ = ["Design", "recognise"]

Weights = Mapping[str, torch.Tensor]
_UNKNOWN_OUTPUTS = 251
"""A number of outputs that no layer has by chance, to see which layers hold the outputs."""
_UNUSED = ("aux_classifier.", "classification_head.")
"""Layers that only help training."""


@dataclass(frozen=True)
class Design:
    """A network, as `converted.from_library` builds it."""

    library: str
    name: str
    encoder: str = ""
    options: dict[str, Any] = field(default_factory=dict)

    def build(self, outputs: int) -> torch.nn.Module:
        with warnings.catch_warnings(action="ignore"):
            return from_library(self.library, self.name, outputs, self.encoder, self.options)


def _shapes(weights: Weights, prefix: str = "") -> dict[str, tuple[int, ...]]:
    return {
        name: tuple(tensor.shape)
        for name, tensor in weights.items()
        if name.startswith(prefix)
        and not name.startswith(_UNUSED)
        and not name.endswith("num_batches_tracked")
    }


def _blank_shapes(design: Design, prefix: str = "") -> dict[str, tuple[int, ...]]:
    """Return the shapes of a design's weights, or none if it cannot be built."""
    # The meta device takes no time or memory, but a few networks compute as they are built.
    for device in ("meta", "cpu"):
        try:
            with torch.device(device):
                return _shapes(design.build(_UNKNOWN_OUTPUTS).state_dict(), prefix)
        except (RuntimeError, NotImplementedError):
            continue
        except (KeyError, ValueError, TypeError):
            break
    return {}


def _outputs(design: Design, weights: Weights, source: str, prefix: str = "") -> int | None:
    """Return the number of outputs if the weights fit the design, and otherwise None."""
    blank, given = _blank_shapes(design, prefix), _shapes(weights, prefix)
    if not blank or blank.keys() != given.keys():
        return None
    outputs = _UNKNOWN_OUTPUTS
    bands = 3
    for name, expected in blank.items():
        found = given[name]
        if found == expected:
            continue
        if expected[:1] == (_UNKNOWN_OUTPUTS,) and found[1:] == expected[1:]:
            outputs = found[0]
        elif len(expected) == 4 and expected[1] == 3 and found[0] == expected[0]:
            bands = found[1]
        else:
            return None
    if bands != 3:
        raise ModelError(f"{source} takes {bands} bands; give a model of red, green and blue.")
    return outputs


def _smp_designs(
    weights: Weights, source: str, name: str | None, encoder: str | None, options: dict[str, Any]
) -> Iterator[Design]:
    if any(".cSE." in key for key in weights):
        options = {"decoder_attention_type": "scse", **options}
    if encoder:
        # geoai names timm's encoders without the prefix that smp needs.
        encoders: Iterator[str] = iter([encoder, f"tu-{encoder}"])
    else:
        encoders = (
            known
            for known in smp.encoders.get_encoder_names()
            if _outputs(Design("smp", "fpn", known), weights, source, "encoder.")
        )
    for fitting in encoders:
        for decoder in [name] if name else smp.MODEL_ARCHITECTURES_MAPPING:
            yield Design(
                "smp",
                decoder.lower().replace("++", "plusplus").replace("+", "plus"),
                fitting,
                options,
            )
        if not encoder:
            return


def _designs(
    weights: Weights, source: str, name: str | None, encoder: str | None, options: dict[str, Any]
) -> Iterator[Design]:
    """Yield the designs worth trying.

    timm's are tried only by name, as many have the same weights but compute differently.
    """
    if any(key.startswith("segmentation_head.") for key in weights):
        yield from _smp_designs(weights, source, name, encoder, options)
    elif name:
        yield Design("timm", name)
        yield Design("torchvision", name)
    else:
        is_segmenter = any(key.startswith("backbone.") for key in weights)
        for known in models.list_models(models.segmentation if is_segmenter else models):
            # These two hold further heads, and treat their input by a setting that is not stored.
            if known not in ("googlenet", "inception_v3"):
                yield Design("torchvision", known)


def recognise(
    weights: Weights, source: str, name: str | None, encoder: str | None, options: dict[str, Any]
) -> tuple[Design, torch.nn.Module, int]:
    """Return the design that the weights fit, its network with them loaded, and its outputs."""
    for design in _designs(weights, source, name, encoder, options):
        if outputs := _outputs(design, weights, source):
            network = design.build(outputs)
            network.load_state_dict(weights, strict=False)
            return design, network.eval(), outputs
    if name or encoder:
        raise ModelError(
            f"The weights in {source} do not fit {' with '.join(filter(None, (name, encoder)))}; "
            "check --architecture and --encoder, or pass the module itself to geodamage.convert."
        )
    raise ModelError(
        f"{source} does not say which network its weights belong to; name it with --architecture, "
        "such as efficientnet_b0 from timm, or unet with --encoder tu-convnext_tiny."
    )
