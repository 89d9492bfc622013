"""`geodamage.convert`: a model file from a network that was made elsewhere."""

from __future__ import annotations

import logging
import os
import re
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
from safetensors.numpy import save

from .. import __version__
from ..errors import ModelError, OptionError, OutputError, require_choice, require_range
from ..files import new_file, refuse_existing, safe_name
from ..footprints import task as footprint_task
from ..networks import Card, Model, load_model
from ..networks.adapters import Adapted, with_class_axis
from ..networks.answers import first_line, keeps_answers, made_up_pixels
from ..networks.onnx_files import read_onnx
from ..networks.originals import NORMALISATIONS, Normalisation, Original
from ..networks.runtime import runtime_for
from ..palette import GRADE_COLOURS, GRADES, class_colours

if TYPE_CHECKING:
    import torch

__all__ = ["convert"]

log = logging.getLogger(__name__)
_TILE = 512
_BUILDING = re.compile(r"(building|roof|house|footprint|structure)", re.IGNORECASE)
_EDGE = re.compile(r"edge|boundar|border|outline", re.IGNORECASE)


def convert(
    source: str | os.PathLike[str] | torch.nn.Module,
    *,
    task: str | None = None,
    classes: str | Sequence[str] | None = None,
    gsd: float | None = None,
    output: str | os.PathLike[str] | None = None,
    overwrite: bool = False,
    normalisation: str | None = None,
    mean: Sequence[float] | None = None,
    std: Sequence[float] | None = None,
    bgr: bool = False,
    size: int | None = None,
    architecture: str | None = None,
    encoder: str | None = None,
) -> Model:
    """Make a model file, for `infer` and `evaluate`, from a network that was made elsewhere.

    What the file states need not be given, and what you give takes its place. No code in a file is
    ever run. The new model is checked to give the original's answers before it is written.

    Args:
        source: An ONNX file; a checkpoint or saved folder of segmentation-models-pytorch, geoai,
            timm or torchvision; or a `torch.nn.Module`.
        task: `footprints` for a model that finds buildings, `damage` for one that gives the four
            grades, or a word of your own, such as `burn`, which names its column and its mask.
        classes: The names of the classes, in the order of the network's outputs.
        gsd: The size on the ground of the pixels that the network expects, in metres.
        output: The model file to write. The default is `<source>-converted.safetensors`.
        overwrite: Whether to replace `output` if it exists.
        normalisation: How the network's input is scaled: `0-1`, `0-255` or `imagenet`. ONNX graphs
            and modules are taken as `0-1` unless you or their metadata say otherwise.
        mean: With `std`, any other scaling: what to subtract from each band, on a scale of 0 to 1.
        std: What to divide each band by after that.
        bgr: Whether the network takes blue first, as with OpenCV. So then do `mean` and `std`.
        size: The side of the network's tiles or chips, in pixels. A segmenter's default is 512.
        architecture: The network's name in its library, if it cannot be told from the weights.
        encoder: The name of a segmentation-models-pytorch encoder, likewise.

    Returns:
        The new model. Its `path` can be given to `--model`.

    Raises:
        ModelError: The source cannot be read or run, holds code, or does not fit the options.
        OptionError: Something that the file does not state was not given either.
        OutputError: The output exists, or cannot be written.

    Example:
        >>> import torch
        >>> network = torch.nn.Conv2d(3, 2, 3, padding=1)
        >>> model = geodamage.convert(
        ...     network, task="footprints", classes=["background", "building"], gsd=0.5
        ... )
        >>> model.path.name
        'Conv2d-converted.safetensors'
    """
    require_range("--size", size, 16, 4096)
    given_scaling = _normalisation(normalisation, mean, std)
    is_file = isinstance(source, str | os.PathLike)
    stem = Path(str(source)).stem if is_file else type(source).__name__
    path = Path(output or f"{safe_name(stem)}-converted.safetensors")
    if is_file and path.resolve() == Path(str(source)).resolve():
        raise OutputError(f"{path} is the file to convert; choose another -o.")
    refuse_existing(path, overwrite)
    original = _read(source, size, architecture, encoder)
    if size and original.is_fixed_size and size != original.size:
        raise OptionError(f"{original.name} takes only {original.size} pixels; leave out --size.")
    if isinstance(classes, str):
        classes = classes.split(",")
    original.task = task or original.task
    original.classes = [name.strip() for name in classes] if classes else original.classes
    original.gsd = original.gsd if gsd is None else gsd
    original.normalisation = given_scaling or original.normalisation
    original.size = size or original.size
    card = _card(original, path.stem, bgr, size_is_known=is_file or size is not None)
    with new_file(path, overwrite) as draft:
        draft.write_bytes(save(original.tensors, card.as_metadata()))
        _check(load_model(draft), original)
    log.info(
        "The model's input is %s from 0 to 1, less (%s) and divided by (%s).",
        "BGR" if bgr else "RGB",
        *(", ".join(f"{x:.4g}" for x in values) for values in original.normalisation or ()),
    )
    return load_model(path)


def _normalisation(
    name: str | None, mean: Sequence[float] | None, std: Sequence[float] | None
) -> Normalisation | None:
    if name is not None:
        if mean is not None or std is not None:
            raise OptionError("Give either --normalisation, or --mean with --std.")
        require_choice("--normalisation", [name.lower()], NORMALISATIONS)
        return NORMALISATIONS[name.lower()]
    if mean is None and std is None:
        return None
    if mean is None or std is None or len(mean) != 3 or len(std) != 3 or not min(std) > 0:
        raise OptionError("Give both --mean and --std, each as three numbers; --std is above 0.")
    if max(mean) > 1:
        raise OptionError("--mean and --std are on a scale from 0 to 1; divide yours by 255.")
    return list(mean), list(std)


def _read(
    source: str | os.PathLike[str] | torch.nn.Module,
    size: int | None,
    architecture: str | None,
    encoder: str | None,
) -> Original:
    if isinstance(source, str | os.PathLike):
        path = Path(source)
        if not path.exists():
            raise ModelError(f"No file {path}; give an ONNX file, a checkpoint or a saved folder.")
        if path.suffix.lower() == ".onnx":
            return read_onnx(path)
        from ..networks.checkpoints import read_checkpoint  # imports torch

        return read_checkpoint(path, architecture, encoder)
    from torch.nn import Module

    from ..networks.checkpoints import from_module

    if not isinstance(source, Module):
        raise ModelError(
            f"convert takes a path or a torch.nn.Module, not a {type(source).__name__}."
        )
    return from_module(source, size or _TILE)


def _scores(original: Original, height: int, width: int) -> np.ndarray:
    """Return the original's raw scores for a made-up image."""
    mean, std = (np.array(x, np.float32) for x in original.normalisation or NORMALISATIONS["0-1"])
    image = (made_up_pixels((1, height, width, 3))[0] / np.float32(255) - mean) / std
    try:
        return with_class_axis(original.scorer(np.ascontiguousarray(image.transpose(2, 0, 1))))
    except Exception as error:  # Any network may come here, and fail in any way.
        raise ModelError(
            f"{original.name} fails on {width} x {height} pixels ({first_line(error)}); "
            "give the size that it takes with --size."
        ) from None


def _takes_any_size(original: Original) -> bool:
    """Tell whether a segmenter takes the smallest tiles that the edge of a raster can leave."""
    try:
        return not original.is_fixed_size and _scores(original, 64, 96).ndim == 3
    except ModelError:
        return False


def _what_it_gives(original: Original, scores: np.ndarray) -> str:
    if np.issubdtype(scores.dtype, np.integer) or scores.dtype == bool:
        return "labels"
    in_range = scores.min() >= 0 and scores.max() <= 1 + 1e-3
    return "probabilities" if in_range and original.may_give_probabilities else "logits"


def _require_facts(original: Original, needs_size: bool) -> None:
    """Ask, by name and all at once, for whatever neither the file nor the user has said."""
    facts = {
        "--task (footprints, damage or a word of your own)": original.task,
        "--classes (their names, in the order of the outputs)": original.classes,
        "--gsd (the size of its pixels in metres)": original.gsd,
        "--normalisation (imagenet, 0-255, or 0-1 as geoai uses)": original.normalisation,
    }
    missing = [option for option, value in facts.items() if value is None]
    if needs_size:
        missing.append("--size (the side of its chips in pixels)")
    if missing:
        raise OptionError(
            f"{original.name} does not say all that is needed; give {', '.join(missing)}."
        )


def _card(original: Original, name: str, bgr: bool, size_is_known: bool) -> Card:
    side = original.size or _TILE
    scores = _scores(original, side, side)
    if scores.ndim not in (1, 3):
        raise ModelError(f"{original.name} gives neither a mask nor a class; give one that does.")
    kind = "segment" if scores.ndim == 3 else "classify"
    _require_facts(original, kind == "classify" and not (original.size and size_is_known))
    assert original.task and original.classes and original.normalisation
    assert original.gsd is not None
    require_range("--gsd", original.gsd, 0.001, 100)
    gives = _what_it_gives(original, scores)
    outputs = (
        max(len(original.classes), int(scores.max()) + 1) if gives == "labels" else len(scores)
    )
    names = _class_names(original, outputs)
    task = original.task.strip().lower()
    if task in ("building", "buildings", "footprint"):
        task = footprint_task.NAME
    order = _order(task, kind, names)
    classes = list(GRADES) if task == "damage" else [names[index] for index in order]
    network = {**original.network, "order": order, "bgr": bgr}
    if network["architecture"] == "onnx":
        network["gives"] = gives
    if kind == "segment" and not _takes_any_size(original):
        network["fixed_size"] = True
    mean, std = (values[::-1] if bgr else values for values in original.normalisation)
    return Card(
        name=name,
        task=task,
        kind=kind,
        network=network,
        classes=classes,
        colours=list(GRADE_COLOURS) if task == "damage" else class_colours(len(classes)),
        gsd=original.gsd,
        gsd_range=[0.0, max(2 * original.gsd, 0.6)],
        chip={"pixels": side, "metres": side * original.gsd} if kind == "classify" else None,
        tile=side if kind == "segment" else _TILE,
        mean=mean,
        std=std,
        meanings={"building": classes[1:]} if task == footprint_task.NAME else {},
        training={"converted_from": original.name, "version": __version__},
    )


def _class_names(original: Original, outputs: int) -> list[str]:
    """Return a name for each class. A single output is the second of two classes."""
    names = list(original.classes or ())
    if outputs == 1 and len(names) == 1:
        names = ["background", *names]
    if len(names) != max(outputs, 2):
        raise ModelError(
            f"{original.name} has {max(outputs, 2)} classes, but {len(names)} are named "
            f"({', '.join(names)}); give --classes a name for each, the background included."
        )
    if len(set(names)) < len(names) or not all(names):
        raise OptionError(f"--classes is {','.join(names)}; give each class a name of its own.")
    return names


def _order(task: str, kind: str, names: list[str]) -> list[int]:
    """Return which output stands for each class, as two tasks have an order of their own."""
    if task == "damage":
        grades = [re.sub(r"[\s_]+", "-", name.lower()) for name in names]
        if kind != "classify" or sorted(grades) != sorted(GRADES):
            raise ModelError(
                f"A damage model classifies each building into {', '.join(GRADES)}; "
                "give this model another --task, such as burn."
            )
        return [grades.index(grade) for grade in GRADES]
    if task != footprint_task.NAME:
        return list(range(len(names)))
    marks_edges = len(names) == 3 and _EDGE.search(names[2])
    if kind != "segment" or not (len(names) == 2 or marks_edges):
        raise ModelError(
            "A footprints model segments into background and building, and perhaps edge; "
            "give this model another --task, such as landcover."
        )
    if len(names) == 2 and _BUILDING.match(names[0]) and not _BUILDING.match(names[1]):
        return [1, 0]
    return list(range(len(names)))


def _check(model: Model, original: Original) -> None:
    """Run the new file as `infer` will, and compare it with the original."""
    pixels = made_up_pixels(model.card.input_shape())
    expected = Adapted(original.scorer, model.card)(pixels)
    if not keeps_answers(runtime_for(model, "cpu")(pixels), expected):
        raise ModelError(
            f"The converted model does not give the answers of {original.name}, so it was not "
            "written; export the original to ONNX yourself, and convert that."
        )
