"""The exceptions that geodamage raises. Each message is one line: the cause, then the remedy."""

from collections.abc import Collection, Iterable

__all__ = [
    "DatasetError",
    "GeodamageError",
    "ImageryError",
    "LayerError",
    "ModelError",
    "OptionError",
    "OutputError",
    "require_choice",
    "require_range",
]


class GeodamageError(Exception):
    """The base of all these errors. Its message gives the cause, and then the remedy."""

    def __init__(self, message: str) -> None:
        super().__init__(" ".join(message.splitlines()))


class OptionError(GeodamageError):
    """An option has a value that cannot be used."""


class ImageryError(GeodamageError):
    """A raster is missing, unreadable or unfit for the job."""


class LayerError(GeodamageError):
    """A vector layer or table is missing, unreadable or ambiguous."""


class ModelError(GeodamageError):
    """A model or recipe cannot be loaded or run."""


class DatasetError(GeodamageError):
    """Training or evaluation data is incomplete or inconsistent."""


class OutputError(GeodamageError):
    """An output exists already, is locked, or cannot be written."""


def require_choice(flag: str, values: Iterable[str], choices: Collection[str]) -> None:
    """Refuse any value that is none of the choices."""
    for value in values:
        if value not in choices:
            raise OptionError(f"{flag} is {value!r}; use one of: {', '.join(choices)}.")


def require_range(flag: str, value: float | None, low: float, high: float) -> None:
    """Refuse a number outside its stated limits. None stands for an option left out."""
    if value is not None and not low <= value <= high:
        raise OptionError(f"{flag} is {value:g}; give a value from {low:,} to {high:,}.")
