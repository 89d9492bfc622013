"""Fits the PCA and nearest-neighbour classifier, which has no gradient steps."""

from __future__ import annotations

import logging

import numpy as np
import torch
from sklearn.decomposition import PCA
from sklearn.model_selection import GridSearchCV, GroupKFold
from sklearn.neighbors import KNeighborsClassifier

from ..datasets.labelled_chips import Chips
from ..errors import DatasetError
from ..networks import Card
from ..networks.architectures import Network, build
from ..networks.classifiers import PcaKnn

__all__ = ["fit_neighbours"]

log = logging.getLogger(__name__)
_GRID = {
    "n_neighbors": [3, 5, 9, 15, 25],
    "metric": ["euclidean", "manhattan"],
    "weights": ["uniform", "distance"],
}


def fit_neighbours(chips: Chips, card: Card) -> Network:
    """Search the grid in folds of whole places, and record the winner in the card."""
    normalize = build(card, pretrained=False).normalize
    grey = chips.apply(
        lambda batch: PcaKnn.grey(normalize(torch.from_numpy(batch))).numpy(), "post"
    )
    places = [example.sample.place for example in chips.examples]
    if len(set(places)) < 2:
        raise DatasetError("The grid search needs training data from two places or more; add some.")
    pca = PCA(card.network.get("variance", 0.97), svd_solver="full")
    points = pca.fit_transform(grey)
    folds = list(GroupKFold(min(len(set(places)), 5)).split(points, groups=places))
    fewest = min(len(training) for training, _ in folds)
    grid = {**_GRID, "n_neighbors": sorted({min(count, fewest) for count in _GRID["n_neighbors"]})}  # type: ignore[attr-defined]
    best = (
        GridSearchCV(KNeighborsClassifier(), grid, cv=folds, refit=False)
        .fit(points, chips.labels)
        .best_params_
    )
    log.info("%d components; the grid search chose %s.", points.shape[1], best)
    card.network |= {
        "samples": len(points),
        "components": points.shape[1],
        "neighbours": best.pop("n_neighbors"),
        **best,
    }
    network = build(card, pretrained=False)
    state = {
        "centre": pca.mean_,
        "axes": pca.components_,
        "points": points,
        "votes": np.eye(len(card.classes))[chips.labels],
    }
    network.body.load_state_dict(
        {
            name: torch.tensor(np.ascontiguousarray(values), dtype=torch.float32)
            for name, values in state.items()
        }
    )
    return network
