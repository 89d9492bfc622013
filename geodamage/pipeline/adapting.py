"""The steps of adapting that change a folder: storing features, keeping new grades, undoing."""

from __future__ import annotations

import hashlib
from dataclasses import replace
from itertools import count
from pathlib import Path

import numpy as np
import pandas as pd
from safetensors.numpy import load_file, save
from scipy.special import softmax

from ..assessment.features import Features
from ..assessment.graded_chips import Revisit, load_used, model_of
from ..assessment.learning import Learning, Trial, has_features
from ..assessment.lessons import ADAPTATION_FILE, FirstGrades, Lesson, Lessons
from ..assessment.record import ModelUsed
from ..assessment.stored import StoredAssessment
from ..errors import ModelError, OutputError
from ..evaluation import metrics
from ..files import new_file, refuse_existing
from ..grading.adaptation import Correction
from ..networks import Card, Model
from ..networks.runtime import features_runtime
from ..palette import CHANCE_COLUMNS, GRADES
from ..workers import in_threads
from .regrade import regrade

__all__ = ["keep", "keep_column", "store_features", "undo"]


def store_features(assessment: StoredAssessment, workers: int) -> None:
    """Compute a folder's features from its imagery, if it has none or an upgrade outdated them."""
    stored = assessment.features
    model = _first_model(assessment) if stored else model_of(assessment, "damage")
    if stored and stored.model.sha256 == model.sha256 and has_features(assessment):
        return
    if not model.card.network["architecture"].endswith("grader"):
        raise ModelError(
            f"{model.card.name} cannot be adapted; use a model made by the damage recipe."
        )
    revisit = Revisit(assessment, model)

    def look(rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        batches = list(revisit.batches(rows))
        outputs = np.concatenate([features_runtime(model, b.basis)(b.chips) for b in batches])
        logits = outputs[:, : len(GRADES)] / model.card.temperature.get(batches[0].basis, 1)
        first_feature = len(GRADES) + 1 if model.card.sees_obscured else len(GRADES)
        return outputs[:, first_feature:].astype(np.float16), softmax(logits, axis=1)

    groups = revisit.groups(np.ones(len(assessment.buildings), bool))
    if not groups:
        raise OutputError(f"{assessment.folder} has no graded building; there is nothing to adapt.")
    values, chances = map(np.concatenate, zip(*in_threads(look, groups, workers), strict=True))
    features = Features(values, chances, ModelUsed.of(model))
    assessment.store_features(features.placed(np.concatenate(groups), len(assessment.buildings)))


def _first_model(assessment: StoredAssessment) -> Model:
    """Return the model whose features the folder holds."""
    assert assessment.features is not None
    return load_used(assessment, assessment.features.model)


def _adapted_model(model: Model, correction: Correction, trial: Trial) -> tuple[Card, bytes]:
    """Return the card and the file of a model, with the correction added to any that it had."""
    weights, card = load_file(model.path), model.card
    temperature = {basis: card.temperature.get(basis, 1) / correction.trust for basis in card.bases}
    for basis in card.bases:
        for name, values in (("weight", correction.weight), ("bias", correction.bias)):
            if card.sees_obscured:
                values = np.concatenate([values, np.zeros_like(values[:1])])
            key = f"body.corrections.{basis}.{name}"
            total = weights.get(key, 0) + values * temperature[basis]
            weights[key] = np.ascontiguousarray(total, np.float32)
    scores = {
        f"{metrics.NAMES[name]}, cross-validated on this event's labels": round(value, 4)
        for name, value in trial.after.items()
    }
    card = replace(
        card,
        name=f"{card.name.removesuffix('-adapted')}-adapted",
        network={**card.network, "adapted": True},
        temperature=temperature,
        scores=scores,
        data=f"{card.data}; then {len(trial.labels):,} labels of one event",
        accuracy=f"The model was adapted to {len(trial.labels):,} labelled buildings of one event. "
        f"In a test on labels that it had not seen, it gave {trial.after['accuracy']:.0%} of them "
        "the right grade.",
    )
    return card, save(weights, card.as_metadata())


def _own_path(learning: Learning, model: Model, overwrite: bool) -> Path:
    """Return a path in the folder that replaces the last adaptation's model and no other."""
    folder = learning.assessment.folder
    last = folder / learning.assessment.record.models["damage"].path if learning.lessons else None
    names = (f"adapted-{n}.safetensors" if n > 1 else "adapted.safetensors" for n in count(1))
    paths = (folder / name for name in names if (folder / name).resolve() != model.path.resolve())
    return next(path for path in paths if overwrite or path == last or not path.exists())


def _regrade(
    learning: Learning,
    lessons: Lessons,
    trial: Trial,
    workers: int,
    output: Path | None = None,
    overwrite: bool = False,
) -> Path:
    assessment, folder = learning.assessment, learning.assessment.folder
    model = _first_model(assessment)
    correction = learning.learner.correction(trial.labels)
    chances = learning.learner.grade(trial.labels, neighbours=lessons.steps[-1].neighbours)
    card, content = _adapted_model(model, correction, trial)
    files: dict[str, bytes | None] = {ADAPTATION_FILE: lessons.as_bytes(correction)}
    if output and output.resolve() == model.path.resolve():
        raise OutputError(f"{output} is the model that is being adapted; choose another -o.")
    # The same content is what an interrupted run of this command left there.
    if output and not (output.is_file() and output.read_bytes() == content):
        refuse_existing(output, overwrite)
    path = output or _own_path(learning, model, overwrite)
    if path.resolve().parent == folder.resolve():
        files[path.name] = content
    else:
        with new_file(path) as draft:
            draft.write_bytes(content)
    used = replace(
        ModelUsed.of(model),
        name=card.name,
        data=card.data,
        scores=card.scores,
        accuracy=card.accuracy,
        path=path.name if path.name in files else str(path.resolve()),
        sha256=hashlib.sha256(content).hexdigest(),
    )
    regrade(assessment, chances, used, files, workers)
    return path


def keep(
    learning: Learning,
    lesson: Lesson,
    trial: Trial,
    workers: int,
    output: Path | None = None,
    overwrite: bool = False,
) -> Path:
    """Grade a folder again as a lesson teaches, and return the adapted model's path."""
    record, table = learning.assessment.record, learning.assessment.buildings
    chances = table[list(CHANCE_COLUMNS)].to_numpy(float)
    earlier = learning.lessons or Lessons(
        FirstGrades(learning.ids, chances, record.models["damage"], record.run), []
    )
    step = replace(lesson, neighbours=trial.neighbours)
    lessons = Lessons(earlier.first, [*earlier.steps, step])
    return _regrade(learning, lessons, trial, workers, output, overwrite)


def undo(learning: Learning, workers: int) -> None:
    """Bring back the grades from before the last adaptation."""
    assessment, lessons = learning.assessment, learning.lessons
    if lessons is None:
        raise OutputError(
            f"{assessment.folder} has the model's own grades; there is nothing to undo."
        )
    if steps := lessons.steps[:-1]:
        _regrade(learning, Lessons(lessons.first, steps), learning.trial(steps[-1]), workers)
        return
    first, adapted = lessons.first, assessment.record.models["damage"].path
    assert assessment.features is not None
    chances, model = assessment.features.probabilities, assessment.features.model
    if first.run == assessment.record.run:
        chances = pd.DataFrame(first.probabilities, first.ids).reindex(learning.ids).to_numpy()
        model = first.model
    files: dict[str, bytes | None] = {ADAPTATION_FILE: None}
    if adapted in assessment.record.files:
        files[adapted] = None
    regrade(assessment, chances, model, files, workers)


def keep_column(learning: Learning, trial: Trial) -> None:
    """Write a user's own column and its confidence. A labelled building keeps its label."""
    labels = trial.labels
    chances = learning.learner.grade(labels, neighbours=trial.neighbours)
    chances[labels.rows] = labels.allowed
    names = pd.Series(
        np.array(learning.classes)[np.nan_to_num(chances).argmax(axis=1)], dtype="string"
    )
    learning.assessment.set_columns(
        {
            learning.column: names.where(learning.learner.graded),
            f"{learning.column}_confidence": chances.max(axis=1).round(6),
        }
    )
