"""A seeded walk through an incident: runs, updates, verdicts, GIS edits, adapting and kills."""

import itertools
import os
import random
import shutil
import sqlite3
from contextlib import closing
from pathlib import Path

import geopandas as gpd
import pytest
from helpers import AFTER, BEFORE, OUTLINES
from incident import (
    GRADES,
    assert_files_agree,
    by_id,
    draw,
    edit,
    flight,
    homes,
    judge,
    move,
    open_ground,
    part,
)

import geodamage
from geodamage.assessment.verdict_log import VerdictLog
from geodamage.formats.folders import check_folder, draft_folder, recover
from geodamage.pipeline.regrade import regrade


class Killed(BaseException):
    pass


def killed(command, step):
    """Run a command, and stop it dead at one of its moves of a file. Tell whether it got there.

    From then on it can change no file, just as a killed process cannot tidy up.
    """
    moves = itertools.count(1)
    dead = []

    def guard(function, counts):
        def guarded(path, *arguments, **options):
            if dead or (counts and ".geodamage" in f"{path}{arguments}" and next(moves) == step):
                dead.append(True)
                raise Killed
            return function(path, *arguments, **options)

        return guarded

    with pytest.MonkeyPatch.context() as patch:
        for module, name in ((os, "rename"), (os, "replace"), (shutil, "rmtree")):
            patch.setattr(module, name, guard(getattr(module, name), True))
        patch.setattr(Path, "unlink", guard(Path.unlink, False))
        try:
            command()
        except Killed:
            return True
    return False


class Incident:
    """The folder `out`, beside a plain account of what must be true of it."""

    def __init__(self, seed, given):
        self.random = random.Random(seed)
        self.given = given
        self.places, self.verdicts, self.notes = {}, {}, {}
        self.days = itertools.count(16)
        self.spots = list(open_ground(homes(), 100))
        self.random.shuffle(self.spots)
        flight("2024-09-15.tif")
        self.infer()()
        edit("out", "ALTER TABLE buildings ADD COLUMN note TEXT")

    def any_building(self):
        return self.random.choice(geodamage.Assessment("out").buildings.building_id.tolist())

    def infer(self):
        options = {"aoi": self.random.choice([None, None, part(0, 250), part(200, 448)])}
        if self.given:
            options["buildings"] = homes().sample(frac=0.85, random_state=self.random.randrange(99))
        else:
            options["min_area"] = self.random.choice([10, 10, 130])
        return lambda: geodamage.infer("2024-09-15.tif", output="out", overwrite=True, **options)

    def update(self):
        kind = self.random.choice([{}, {"smoke": True}, {"picture": BEFORE}])
        image = flight(
            f"2024-09-{next(self.days)}.tif", (self.random.choice([0, 150]), 448), **kind
        )
        return lambda: geodamage.update("out", image)

    def adapt(self):
        def command():
            assessment = geodamage.Assessment("out")
            features = assessment.features
            regrade(assessment, features.probabilities[:, ::-1], features.model, {}, 1)

        return command

    def report(self):
        return lambda: geodamage.report("out", export="csv", overwrite=True)

    def verdict(self):
        number, verdict = self.any_building(), self.random.choice([*GRADES, "not-a-building"])
        judge("out", {number: verdict})
        self.verdicts[number] = verdict

    def add(self):
        log, grade = VerdictLog(geodamage.Assessment("out")), self.random.choice(GRADES)
        self.verdicts[log.add_building(self.spots.pop(), grade)[1]] = grade

    def type_in(self):
        number = self.any_building()
        row = by_id(geodamage.Assessment("out")).loc[number].fillna("")
        grade = self.random.choice([g for g in GRADES if g not in (row.damage, row.final_damage)])
        column = self.random.choice(["damage", "final_damage"])
        sql = f"UPDATE buildings SET {column} = ?, note = ? WHERE building_id = ?"
        edit("out", sql, grade, grade, number)
        self.verdicts[number] = self.notes[number] = grade

    def draw(self):
        grade = self.random.choice(GRADES)
        draw("out", self.spots.pop().buffer(4), final_damage=grade)
        self.verdicts[geodamage.Assessment("out").next_id - 1] = grade

    def move(self):
        number = self.any_building()
        self.places[number] = self.spots.pop().buffer(4, cap_style="square")
        move("out", number, self.places[number])

    def check(self):
        assessment = geodamage.Assessment("out")
        table = by_id(assessment)
        verdicts = assessment.verdicts.verdict.set_axis(table.index).dropna().to_dict()
        assert verdicts == {n: v for n, v in self.verdicts.items() if n in table.index}
        assert table.final_damage[list(verdicts)].to_dict() == verdicts
        assert bool(assessment.verdicts.lost) == (len(verdicts) < len(self.verdicts))
        assert table.note.dropna().to_dict() == {
            number: note for number, note in self.notes.items() if number in table.index
        }
        for number, shape in table.geometry.items():
            assert self.places.setdefault(number, shape).intersects(shape)


@pytest.mark.parametrize(("seed", "given"), [(1, False), (2, True)])
def test_verdicts_stay_on_their_buildings_and_all_files_agree(seed, given):
    incident = Incident(seed, given)
    commands = [incident.infer, incident.update, incident.adapt, incident.report]
    people = [incident.verdict, incident.add, incident.type_in, incident.draw, incident.move]
    steps = [*commands, *commands[:2], *people] * int(os.environ.get("GEODAMAGE_TEST_ROUNDS", 1))
    incident.random.shuffle(steps)
    for step in steps:
        if command := step():
            if incident.random.random() < 0.4 and killed(command, incident.random.randrange(2, 30)):
                incident.check()
            command()
        elif step in (incident.verdict, incident.add):
            assert_files_agree("out", derived=False)
        incident.check()
        if command:
            assert_files_agree("out")


def test_a_killed_adapt_runs_again_and_an_update_grades_as_it_taught():
    labels = gpd.read_file(OUTLINES)
    labels["grade"] = labels.grade.replace("no-damage", "minor-damage").mask(labels.index < 4)
    labels = labels.fillna({"grade": "no-damage"})
    geodamage.infer(AFTER, buildings=OUTLINES, output="out", map=False)

    def adapt():
        return geodamage.adapt("out", labels=labels, label_field="grade")

    assert killed(adapt, 18) and not geodamage.Assessment("out").counts["minor-damage"] > 20
    taught = adapt().assessment.buildings
    assert (taught.damage == "minor-damage").sum() > 20
    result = geodamage.update("out", shutil.copy(AFTER, "again.tif"))
    assert (result.buildings.damage == taught.damage).mean() > 0.9
    assert set(result.buildings.source) == {"again.tif"}
    assert {"adapted.npz", "adapted.safetensors"} <= set(result.record.files)


def test_a_transaction_that_a_kill_cut_short_is_undone():
    geodamage.infer(flight("a.tif"), buildings=homes(), output="out", map=False)
    judge("out", {1: "minor-damage"})
    with closing(sqlite3.connect("out/reviews.gpkg")) as connection:
        connection.execute("PRAGMA cache_size = 1")
        connection.execute("DELETE FROM reviews")
        connection.execute("CREATE TABLE filler AS SELECT zeroblob(500000)")
        shutil.copytree("out", "killed")
    assert Path("killed/reviews.gpkg-journal").exists()
    assert geodamage.Assessment("killed").buildings.final_damage[0] == "minor-damage"


def test_after_a_kill_at_any_move_the_folder_is_whole_and_the_command_passes():
    """The swap is the same for every command, so a small one stands for them all."""

    def command(output, names, text, overwrite):
        check_folder(output, names, overwrite)
        with draft_folder(output, names, overwrite) as draft:
            for name in names:
                (draft.files / name).write_text(text)
            draft.obsolete.append("old/report")

    def content(output):
        return {
            p.relative_to(output).as_posix(): p.read_text()
            for p in output.rglob("*")
            if p.is_file() and ".geodamage" not in p.parts
        }

    old = {"a": "old", "old/report": "old", "mine": "mine"}
    for start, overwrite in (({}, False), ({"mine": "mine"}, False), (old, True)):
        new = {"a": "new", "b": "new"} | ({"mine": "mine"} if start else {})
        for step in itertools.count(1):
            output = Path(f"out-{len(start)}-{step}")
            for name, text in start.items():
                (output / name).parent.mkdir(parents=True, exist_ok=True)
                (output / name).write_text(text)
            arguments = (output, ["a", "b"], "new", overwrite)
            if not killed(lambda: command(*arguments), step):  # noqa: B023
                break
            recover(output)
            assert content(output) in (start, new)
            command(*arguments)
            assert content(output) == new and not list(Path().glob("**/*.geodamage"))
        assert step > 4
