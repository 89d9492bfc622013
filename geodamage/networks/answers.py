"""Checks that a faster way to run a network still gives the network's answers."""

from __future__ import annotations

import numpy as np

from ..errors import ModelError

__all__ = [
    "ExportError",
    "NotNumbersError",
    "first_line",
    "is_close",
    "keeps_answers",
    "made_up_pixels",
    "require_numbers",
]

_RELATIVE_ERROR = 0.02
_AGREEMENT = 0.9994
"""The share of sample pixels that must keep their class, for 99.9% of a scene's to keep it."""


class NotNumbersError(ModelError):
    """A network gave NaN or infinity, which would otherwise turn into some class."""

    def __init__(self) -> None:
        super().__init__(
            "The model gives scores that are not numbers (NaN); check its weights, and the mean "
            "and std that it expects."
        )


class ExportError(ModelError):
    """A network has no ONNX graph that gives its answers. The message is the reason alone."""


def first_line(error: BaseException) -> str:
    """Return the start of a library's error message, to quote within one of ours."""
    return (str(error).strip() or type(error).__name__).splitlines()[0][:200].rstrip(". ")


def require_numbers(outputs: np.ndarray) -> np.ndarray:
    """Return a network's outputs, unless any is NaN or infinite."""
    if not np.isfinite(outputs).all():
        raise NotNumbersError
    return outputs


def made_up_pixels(shape: tuple[int, ...]) -> np.ndarray:
    """Return (n, h, w, channels) pixels of grainy, coloured squares. They are always the same."""
    count, height, width, channels = shape
    rng = np.random.default_rng(0)
    squares = rng.integers(0, 232, (count, height // 20 + 1, width // 20 + 1, channels), np.uint8)
    flat = squares.repeat(20, axis=1).repeat(20, axis=2)[:, :height, :width]
    return flat + rng.integers(0, 24, shape, np.uint8)


def is_close(found: np.ndarray, expected: np.ndarray) -> bool:
    """Tell whether two sets of outputs differ by no more than rounding explains."""
    if found.shape != expected.shape:
        return False
    return bool(np.linalg.norm(found - expected) <= _RELATIVE_ERROR * np.linalg.norm(expected))


def keeps_answers(found: np.ndarray, expected: np.ndarray) -> bool:
    """Tell whether outputs are close and, if they are masks, nearly every pixel keeps its class."""
    if not is_close(found, expected):
        return False
    return found.ndim == 2 or bool((found.argmax(1) == expected.argmax(1)).mean() >= _AGREEMENT)
