"""Saves verdicts one by one, quickly, and keeps `buildings.gpkg` in step with them."""

from __future__ import annotations

import json
import sqlite3
import threading
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager

import numpy as np
import shapely

from ..errors import OutputError, require_choice
from ..formats.geopackage import database
from ..palette import GRADES, VERDICTS
from .buildings_file import note_final
from .columns import ADDED
from .record import RunRecord
from .stored import StoredAssessment
from .syncing import insert_buildings
from .verdicts import Ruling, added_buildings, outcome, points_on

__all__ = ["VerdictLog"]

_AMONG = "IN (SELECT value FROM json_each(?))"


def _listed(numbers: Iterable[int]) -> str:
    return json.dumps([int(number) for number in numbers])


class VerdictLog:
    """Each method is one transaction, so a crash loses nothing that was acknowledged.

    Any thread may call them. The assessment's tables in memory stay as they are until its `reload`.
    """

    def __init__(self, assessment: StoredAssessment) -> None:
        assessment.sync()
        self._folder = assessment.folder
        self._reviews = assessment.reviews
        self._run = assessment.record.run
        self._grid = assessment.grid
        self._buildings = assessment.buildings
        self._next_id = assessment.next_id
        ids = self._buildings["building_id"].tolist()
        self._shapes = dict(zip(ids, self._buildings.geometry.to_numpy(), strict=True))
        self._lock = threading.Lock()
        self._reviews.create()

    @contextmanager
    def _transaction(self) -> Iterator[sqlite3.Connection]:
        record = RunRecord.read(self._folder)
        if (record.uid, record.run) != (self._reviews.uid, self._run):
            raise OutputError(
                f"{self._folder} has been graded again since it was opened; open it again."
            )
        with (
            self._lock,
            database(self._reviews.path, self._folder / "buildings.gpkg") as connection,
        ):
            connection.execute("BEGIN IMMEDIATE")
            self._reviews.upgrade(connection)
            connection.execute(
                "CREATE INDEX IF NOT EXISTS attached.geodamage_ids ON buildings (building_id)"
            )
            yield connection

    def save(
        self,
        building_ids: Sequence[int],
        verdicts: Sequence[str],
        reviewer: str | None = None,
        sample: bool = False,
    ) -> list[int]:
        """Save a verdict on each of some buildings, and return the verdicts' row numbers."""
        require_choice("The verdict", verdicts, VERDICTS)
        with self._transaction() as connection:
            facts = {"reviewer": reviewer, "sample": sample, "added": False}
            return self._append(connection, [int(n) for n in building_ids], verdicts, facts)

    def add_building(
        self,
        geometry: shapely.Geometry,
        verdict: str,
        reviewer: str | None = None,
        sample: bool = False,
    ) -> tuple[int, int]:
        """Add a missed building, as a point or an outline. Return its verdict's row, and its id."""
        require_choice("The verdict", [verdict], GRADES)
        with self._transaction() as connection:
            (highest,) = connection.execute(
                "SELECT coalesce(max(building_id), 0) FROM geodamage_synced"
            ).fetchone()
            number = max(self._next_id, highest + 1)
            shapes = np.array([geometry])
            row = added_buildings(shapes, np.array([number]), self._buildings, self._grid)
            insert_buildings(connection, row)
            self._shapes[number] = geometry
            facts = {"reviewer": reviewer, "sample": sample, "added": True}
            return self._append(connection, [number], [verdict], facts)[0], number

    def remove(self, rows: Iterable[int]) -> None:
        """Take verdicts back. A building that one of them added goes too, unless it has others."""
        with self._transaction() as connection:
            removed = connection.execute(
                f"SELECT fid, building_id, added FROM reviews WHERE fid {_AMONG}", [_listed(rows)]
            ).fetchall()
            connection.executemany("DELETE FROM reviews WHERE fid = ?", [r[:1] for r in removed])
            ids = [number for _, number, _ in removed if number is not None]
            judged = self._settle(connection, ids)
            withdrawn = [n for _, n, added in removed if added and n in ids and n not in judged]
            connection.execute(
                f"DELETE FROM buildings WHERE status = ? AND building_id {_AMONG}",
                [ADDED, _listed(withdrawn)],
            )

    def add_cell(self, cell: shapely.Polygon, reviewer: str | None = None) -> int:
        """Record that a cell of the random sample was searched for missed buildings."""
        with self._transaction() as connection:
            rows = [{"reviewer": reviewer}]
            return self._reviews.append(connection, "checked_cells", rows, np.array([cell]))[0]

    def remove_cells(self, rows: Iterable[int]) -> None:
        with self._transaction() as connection:
            connection.execute(f"DELETE FROM checked_cells WHERE fid {_AMONG}", [_listed(rows)])

    def _append(
        self,
        connection: sqlite3.Connection,
        ids: list[int],
        verdicts: Sequence[str],
        facts: Mapping[str, object],
    ) -> list[int]:
        query = f"SELECT building_id, damage FROM buildings WHERE building_id {_AMONG}"
        damage = dict(connection.execute(query, [_listed(ids)]))
        if gone := [n for n in ids if n not in damage or n not in self._shapes]:
            raise OutputError(f"Building {gone[0]} is no longer in {self._folder}; open it again.")
        facts = {**facts, "run": self._run}
        rows = [
            {"verdict": verdict, "building_id": number, "model_damage": damage[number], **facts}
            for number, verdict in zip(ids, verdicts, strict=True)
        ]
        points = points_on(np.array([self._shapes[number] for number in ids], object))
        saved = self._reviews.append(connection, "reviews", rows, points)
        self._settle(connection, ids)
        return saved

    def _settle(self, connection: sqlite3.Connection, ids: list[int]) -> set[int]:
        """Write `final_damage` and `needs_review` of some buildings. Return those with verdicts."""
        verdicts = connection.execute(
            "SELECT building_id, verdict, run, model_damage FROM reviews "
            f"WHERE saved_for LIKE ? AND building_id {_AMONG} ORDER BY fid",
            [f"{self._reviews.uid}%", _listed(ids)],
        )
        latest = {number: Ruling(*ruling) for number, *ruling in verdicts}
        buildings = connection.execute(
            "SELECT building_id, damage, status = ? OR building_id IN geodamage_doubts "
            f"FROM buildings WHERE building_id {_AMONG}",
            [ADDED, _listed(ids)],
        )
        outcomes = {
            number: outcome(damage, bool(doubted), latest.get(number), self._run)
            for number, damage, doubted in buildings
        }
        connection.executemany(
            "UPDATE buildings SET final_damage = ?, needs_review = ? WHERE building_id = ?",
            [(final, flagged, number) for number, (final, flagged) in outcomes.items()],
        )
        note_final(connection, [(number, final) for number, (final, _) in outcomes.items()])
        return set(latest)
