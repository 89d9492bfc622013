"""Training, validation and test splits, by place and by event."""

from __future__ import annotations

import hashlib
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import shapely

from ..errors import DatasetError
from ..layers.places import clusters
from .samples import Sample

__all__ = ["fold_of", "limited", "places_by_distance", "with_hold_out", "with_validation"]

_METRES_A_DEGREE = 111_320


def _shuffled(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()


def places_by_distance(lonlat: np.ndarray, metres: float) -> np.ndarray:
    """Number positions so that those within about `metres` of each other share a number."""
    xy = lonlat * _METRES_A_DEGREE
    xy[:, 0] *= np.cos(np.radians(lonlat[:, 1].round()))
    points = shapely.points(xy)
    points[~np.isfinite(xy).all(axis=1)] = None
    return clusters(points, metres)


def with_hold_out(
    samples: Sequence[Sample], events: str | Sequence[str], strict: bool = True
) -> list[Sample]:
    """Make every scene of the named events, and no other, the test split.

    Unless `strict`, an event that the data lacks is passed over.
    """
    known = sorted({sample.event for sample in samples})
    chosen = set()
    for name in [events] if isinstance(events, str) else events:
        matches = [event for event in known if name == event] or [
            e for e in known if name.lower() in e.lower()
        ]
        if strict and len(matches) != 1:
            raise DatasetError(
                f"--hold-out {name} must name one event of: "
                f"{', '.join(filter(None, known)) or 'none'}."
            )
        chosen.update(matches)
    return [
        replace(sample, split="test") if sample.event in chosen else sample
        for sample in samples
        if sample.event in chosen or sample.split != "test" or not chosen
    ]


def with_validation(samples: Sequence[Sample], share: float) -> list[Sample]:
    """Unless the data has a validation split, make one of whole places from each event."""
    if any(sample.split == "val" for sample in samples):
        return list(samples)
    events: dict[str, Counter[str]] = defaultdict(Counter)
    for sample in samples:
        if sample.split == "train" and sample.located:
            events[sample.event][sample.place] += 1
    chosen = set()
    for places in events.values():
        room = round(share * places.total())
        for place in sorted(places, key=_shuffled):
            if places[place] <= room and len(places) > 1:
                chosen.add(place)
                room -= places[place]
    if not chosen:
        places = sum(events.values(), Counter())
        if len(places) < 2:
            raise DatasetError(
                "The training data is all from one place, so none can validate; add more places."
            )
        chosen = {min(places, key=lambda place: (places[place], _shuffled(place)))}
    return [
        replace(s, split="val") if s.split == "train" and s.place in chosen else s for s in samples
    ]


def fold_of(samples: Sequence[Sample], folds: int) -> list[int]:
    """Deal whole places into folds of about equal size and class mix."""
    from sklearn.model_selection import StratifiedGroupKFold

    places = [sample.place for sample in samples]
    if len(set(places)) < folds:
        raise DatasetError(
            f"The data has {len(set(places))} places; ask for no more --folds than that."
        )
    labels = [
        str(sample.labels[0]) if sample.is_chip and sample.labels else "" for sample in samples
    ]
    numbers = np.zeros(len(samples), int)
    for fold, (_, held) in enumerate(StratifiedGroupKFold(folds).split(places, labels, places)):
        numbers[held] = fold
    return numbers.tolist()


def limited(samples: Sequence[Sample], limit: int) -> list[Sample]:
    """Keep at most `limit` samples of each split, drawn evenly from the classes."""
    seen: Counter[tuple[str, str | None]] = Counter()
    turns = []
    for sample in sorted(samples, key=lambda s: _shuffled(s.image.name)):
        key = sample.split, sample.labels[0] if sample.is_chip and sample.labels else None
        seen[key] += 1
        turns.append((seen[key], sample))
    ordered = [sample for _, sample in sorted(turns, key=lambda turn: turn[0])]
    return [
        s
        for split in ("train", "val", "test")
        for s in [s for s in ordered if s.split == split][:limit]
    ]
