"""Measures what review gives: the gain from labels, the count's interval, and the page's speed.

    python benchmarks/learning.py DATA [--work FOLDER] [--only gain interval refit page]

DATA holds `xbd/` and `footprints/`. `gain` and `interval` train a grader without each event in
turn, unless FOLDER has it already, and keep its results there. The labeller is simulated from the
true grades.
"""

from __future__ import annotations

import argparse
import shutil
import tempfile
import threading
import time
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import shapely
from inputs import Inputs
from random_features import Baseline, scene_name
from scenes import Grader, outlines
from scipy.stats import binomtest
from sklearn.metrics import f1_score
from unseen import EVENTS, left_out_model

import geodamage
from geodamage.assessment.estimates import Stratum, estimate, sample_order, strata_kinds
from geodamage.assessment.learning import Trial
from geodamage.datasets.xbd import read_xbd
from geodamage.grading.adaptation import Learner
from geodamage.grading.labels import Labels
from geodamage.palette import GRADES

Rows = Iterator[list[str]]
DRAWS = 5
COUNTS = (25, 100, 400)
SCORED_SHARE = 0.3
ASKED_AHEAD = 12
"""The page asks for its buildings about this far ahead, so each choice is that much out of date."""
SAMPLES = 2000
SAMPLE_SIZES = (50, 100, 200)
DESTROYED = 3
ARRAYS = ("features", "probabilities", "truth", "positions", "scenes", "numbers")


@dataclass
class Event:
    name: str
    features: np.ndarray
    probabilities: np.ndarray
    truth: np.ndarray
    positions: np.ndarray
    scenes: np.ndarray
    numbers: np.ndarray
    """Each building's place in its scene's list of outlines."""

    def labels(self, rows: np.ndarray) -> Labels:
        return Labels(rows, np.eye(4, dtype=bool)[self.truth[rows]])

    def score(self, rows: np.ndarray, called: np.ndarray) -> float:
        """Return macro-F1, over the grades that the rows have."""
        truth = self.truth[rows]
        return f1_score(truth, called, labels=np.unique(truth), average="macro")

    def draw(self, seed: int) -> tuple[np.ndarray, np.ndarray]:
        """Return the rows that are scored, and in a random order those that may be labelled.

        They are set apart first, because asking about the hard buildings makes the rest easier.
        """
        rows = np.random.default_rng(seed).permutation(len(self.truth))
        scored, pool = np.split(rows, [round(len(rows) * SCORED_SHARE)])
        return scored, pool


def assess(data: Path, name: str, work: Path, path: Path) -> None:
    """Save what a grader that left an event out makes of that event's training scenes."""
    grader = Grader(left_out_model(data, name, work), work / name)
    parts = []
    for number, scene in enumerate(read_xbd(data / "xbd")):
        if name not in scene.event or scene.split != "train" or not len(scene.features):
            continue
        given = outlines(scene)
        result = grader.infer(scene.image, pre=scene.pre, buildings=given)
        features = result.features
        rows = np.flatnonzero(given.grade.notna() & np.isfinite(features.probabilities).all(axis=1))
        places = shapely.get_coordinates(given.centroid.iloc[rows])
        if not given.crs:  # Its place is unknown, so it is put far from every other scene.
            places = places * scene.gsd + number * 5000
        truth = np.array([GRADES.index(grade) for grade in given.grade.iloc[rows]], int)
        names = np.full(len(rows), scene_name(scene))
        parts.append(
            (features.values[rows], features.probabilities[rows], truth, places, names, rows)
        )
    columns = map(np.concatenate, zip(*parts, strict=True))
    path.parent.mkdir(parents=True, exist_ok=True)
    np.savez(path, **dict(zip(ARRAYS, columns, strict=True)))


def read_event(data: Path, name: str, work: Path, folder: Path) -> Event:
    path = folder / f"{name}.npz"
    if not path.exists():
        assess(data, name, work, path)
    with np.load(path) as file:
        graded = np.isin(file["truth"], range(len(GRADES)))
        return Event(name, *(file[array][graded] for array in ARRAYS))


def asked(event: Event, learner: Learner, scored: np.ndarray, count: int) -> np.ndarray:
    """Return the rows that the page's Teach queue asks about, in order."""
    rows = np.zeros(0, int)
    while len(rows) < min(count, len(event.truth) - len(scored)):
        chances = learner.grade(event.labels(rows))
        more = learner.most_telling(chances, rows, scored, ASKED_AHEAD)
        rows = np.concatenate([rows, more])
    return rows


def adapted(event: Event, learner: Learner, rows: np.ndarray, scored: np.ndarray) -> float:
    """Return macro-F1 after `adapt`, which keeps the first grades unless it sees a gain."""
    labels, chances = event.labels(rows), event.probabilities
    trial = Trial.of(learner, labels, chances[rows])
    if trial.helps:
        chances = learner.grade(labels, neighbours=trial.neighbours)
    return event.score(scored, chances[scored].argmax(axis=1))


def gain(events: list[Event], data: Path) -> Rows:
    counts = " / ".join(map(str, COUNTS))
    heads = ("Teach queue", "Random labels", "Random features")
    yield ["Left out", "Buildings", "No labels", *(f"{head}, {counts}" for head in heads)]
    means = []
    for event in events:
        learner = Learner(event.features, event.positions, event.probabilities)
        baseline = Baseline(read_xbd(data / "xbd"), event.scenes, event.numbers, event.truth)
        results = []
        for seed in range(DRAWS):
            scored, pool = event.draw(seed)
            chosen = asked(event, learner, scored, max(COUNTS))
            first = event.score(scored, event.probabilities[scored].argmax(axis=1))
            taught = [adapted(event, learner, chosen[:count], scored) for count in COUNTS]
            random = [adapted(event, learner, pool[:count], scored) for count in COUNTS]
            peer = [event.score(scored, baseline.grade(pool[:count], scored)) for count in COUNTS]
            results.append([first, *taught, *random, *peer])
        means.append(np.mean(results, axis=0))
        yield [event.name, f"{len(event.truth):,}", *_scores(means[-1])]
    yield ["Mean", "", *_scores(np.mean(means, axis=0))]


def _scores(values: np.ndarray) -> list[str]:
    groups = [values[:1], *values[1:].reshape(-1, len(COUNTS))]
    return [" / ".join(f"{value:.2f}" for value in group) for group in groups]


def plain_size(destroyed: np.ndarray, width: float) -> int:
    """Return the size at which a plain random sample's Wilson interval is as narrow."""
    total, share = len(destroyed), destroyed.mean()
    for size in range(10, total):
        low, high = binomtest(round(share * size), size).proportion_ci(method="wilson")
        if (high - low) * total * np.sqrt(1 - size / total) <= width:
            return size
    return total


def interval(events: list[Event]) -> Rows:
    heads = (f"{size} verdicts: covered, width, plain sample as narrow" for size in SAMPLE_SIZES)
    yield ["Left out", "Destroyed", *heads]
    rng = np.random.default_rng(0)
    for event in events:
        destroyed, kinds = event.truth == DESTROYED, strata_kinds(event.probabilities)
        numbers = np.unique(kinds, return_inverse=True)[1]
        sizes, truth = np.bincount(numbers), int(destroyed.sum())
        # The order of the strata is the same in every sample. Only the buildings in them differ.
        order = sample_order(numbers, kinds, rng.random(len(kinds)))
        lost = np.bincount(numbers[destroyed], minlength=len(sizes))
        cells = []
        for size in SAMPLE_SIZES:
            drawn = np.bincount(numbers[order[:size]], minlength=len(sizes))
            results = [
                estimate([Stratum(*row) for row in zip(sizes, drawn, found, strict=True)])
                for found in rng.hypergeometric(lost, sizes - lost, drawn, (SAMPLES, len(sizes)))
            ]
            covered = np.mean([r.low - 1e-6 <= truth <= r.high + 1e-6 for r in results])
            width = np.mean([r.high - r.low for r in results])
            cells.append(f"{covered:.1%}, {width:,.0f}, {plain_size(destroyed, width)}")
        yield [event.name, f"{truth:,} of {len(destroyed):,}", *cells]


def refit(count: int) -> Rows:
    """Time the learner on made-up features, whose values hardly matter to its speed."""
    rng = np.random.default_rng(0)
    features = rng.normal(size=(count, 320)).astype(np.float16)
    truth = features[:, :4].argmax(axis=1)
    started = time.perf_counter()
    learner = Learner(features, rng.uniform(0, 20_000, (count, 2)), rng.dirichlet([1] * 4, count))
    yield ["Step", f"Seconds for {count:,} buildings"]
    yield ["Preparing the learner, once", f"{time.perf_counter() - started:.2f}"]
    for size in (100, 1000):
        labels = Labels(np.arange(size), np.eye(4, dtype=bool)[truth[:size]])
        started = time.perf_counter()
        chances = learner.grade(labels)
        yield [f"Refit and regrade, {size:,} labels", f"{time.perf_counter() - started:.2f}"]
        started = time.perf_counter()
        learner.most_telling(chances, labels.rows, labels.rows, ASKED_AHEAD)
        yield [f"Choosing what to ask, {size:,} labels", f"{time.perf_counter() - started:.2f}"]


# From each key press to the frame that shows the next building.
_STOPWATCH = """
window.answers = [];
addEventListener("keydown", (event) => {
  const before = single.dataset.key;
  const look = () => single.dataset.key && single.dataset.key !== before
    ? setTimeout(() => answers.push(performance.now() - event.timeStamp))
    : requestAnimationFrame(look);
  requestAnimationFrame(look);
}, true);
"""


def page(data: Path, side: int, keys: int, pause: float) -> Rows:
    """Press keys at a steady pace in Chromium, on a mosaic of real scenes."""
    from playwright.sync_api import sync_playwright

    with tempfile.TemporaryDirectory() as work, sync_playwright() as playwright:
        made = Inputs(data, Path(work))
        image, given = made.mosaic(side), made.outlines(side)
        result = geodamage.infer(image, buildings=given, output=Path(work, "out"), map=False)
        with geodamage.review(result.folder) as server:
            threading.Thread(target=server.serve_forever, daemon=True).start()
            browser = playwright.chromium.launch(executable_path=shutil.which("chromium"))
            tab = browser.new_page(bypass_csp=True)
            tab.goto(server.url)
            tab.wait_for_function("single.dataset.key")
            tab.wait_for_timeout(2000)
            tab.evaluate(_STOPWATCH)
            for key in np.random.default_rng(0).choice(list("1234"), keys):
                tab.keyboard.press(key)
                tab.wait_for_timeout(pause * 1000)
            tab.wait_for_selector("#saved:text('All saved')")
            answers = tab.evaluate("answers")
            browser.close()
        result = geodamage.Assessment(result.folder)
        saved, count = len(result.verdicts.history), len(result.buildings)
    yield ["Buildings", "Keys", "Saved", "Median ms", "95th percentile", "Slowest"]
    times = (f"{value:.0f}" for value in np.percentile(answers, [50, 95, 100]))
    yield [f"{count:,}", f"{keys}, {pause} s apart", str(saved), *times]


def main() -> None:
    groups = ("gain", "interval", "refit", "page")
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("data", type=Path)
    parser.add_argument(
        "--work", type=Path, default=Path(tempfile.gettempdir(), "geodamage-unseen")
    )
    parser.add_argument("--results", type=Path, help="The graders' results. [default: in --work]")
    parser.add_argument("--events", nargs="+", choices=EVENTS, default=EVENTS)
    parser.add_argument("--only", nargs="+", choices=groups, default=groups)
    parser.add_argument("--side", type=int, default=3, help="Scenes along the page's mosaic.")
    options = parser.parse_args()
    results, events = options.results or options.work / "learning", []
    if {"gain", "interval"} & set(options.only):
        events = [read_event(options.data, name, options.work, results) for name in options.events]
    tables = {
        "gain": gain(events, options.data),
        "interval": interval(events),
        "refit": refit(100_000),
        "page": page(options.data, options.side, keys=100, pause=0.15),
    }
    for group in options.only:
        for cells in tables[group]:
            print(f"| {' | '.join(cells)} |", flush=True)
        print()


if __name__ == "__main__":
    main()
