import errno
import os
import signal
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from helpers import AFTER, BEFORE, POINTS, read, save

import geodamage
from geodamage.imagery import ReadError
from geodamage.pipeline import segmentation

OPTIONS = ["--block", "448", "--workers", "1", "--no-map"]


@pytest.fixture(scope="module")
def town(tmp_path_factory):
    """A larger raster, and its uninterrupted result."""
    folder = tmp_path_factory.mktemp("town")
    path = save(folder / "town.tif", np.tile(read(AFTER), (1, 3, 2)), tiled=True)
    return path, geodamage.infer(path, output=folder / "whole", map=False)


def wait_for(condition):
    deadline = time.monotonic() + 120
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.01)


def finished_blocks(folder):
    return len(list(folder.glob(".out.geodamage/scratch/footprints-*/*")))


@pytest.fixture
def segmented(monkeypatch):
    blocks, original = [], segmentation.segment_block
    monkeypatch.setattr(
        segmentation,
        "segment_block",
        lambda job, block: blocks.append(block) or original(job, block),
    )
    return blocks


def assert_same(folder, expected):
    pd.testing.assert_frame_equal(
        geodamage.Assessment(folder).buildings, expected.buildings, check_exact=True
    )
    assert Path(folder, "damage.tif").read_bytes() == (expected.folder / "damage.tif").read_bytes()


@pytest.mark.parametrize("stop", ["kill", "ctrl-c"])
def test_a_stopped_run_resumes(town, tmp_path, spawn, run, segmented, stop):
    if stop == "ctrl-c" and sys.platform == "win32":
        pytest.skip("needs POSIX signals")
    restore = (
        {"preexec_fn": lambda: signal.signal(signal.SIGINT, signal.default_int_handler)}
        if stop == "ctrl-c"
        else {}
    )
    process = spawn("infer", town[0], "-o", "out", *OPTIONS, **restore)
    wait_for(lambda: finished_blocks(tmp_path) >= 4)
    process.kill() if stop == "kill" else process.send_signal(signal.SIGINT)
    assert "Traceback" not in process.communicate()[1] and process.returncode != 0
    assert not (tmp_path / "out").exists()
    (damaged,) = tmp_path.glob(".out.geodamage/scratch/footprints-*/0")
    damaged.write_bytes(damaged.read_bytes()[:-9])
    run("infer", town[0], "-o", "out", *OPTIONS)
    assert 1 <= len(segmented) <= 25 - 2
    assert_same("out", town[1])
    assert [path.name for path in tmp_path.iterdir()] == ["out"]


@pytest.fixture
def full_disk(monkeypatch):
    """Fail as a full disk does, once the masks are computed, until `undo` is called."""

    def fail(*_, **__):
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("geodamage.formats.qgis.write_project", fail)
        yield patch


@pytest.mark.parametrize("change", ["nothing", "input", "setting"])
def test_after_a_full_disk_only_fresh_blocks_are_reused(tmp_path, full_disk, segmented, change):
    path = save(tmp_path / "a.tif", read(AFTER))
    with pytest.raises(geodamage.OutputError, match="No space left"):
        geodamage.infer(path, output="out")
    assert not (tmp_path / "out").exists()
    full_disk.undo()
    segmented.clear()
    if change == "input":
        save(path, read(BEFORE))
    result = geodamage.infer(path, output="out", tta=change == "setting")
    assert bool(segmented) == (change != "nothing")
    assert (result.counts["destroyed"] > 20) == (change != "input")


def test_a_read_error_keeps_the_finished_blocks(tmp_path, monkeypatch, segmented):
    record = segmentation.segment_block

    def fail_at_the_third(job, block):
        if len(segmented) == 2:
            raise ReadError("The connection broke; try again.")
        return record(job, block)

    options = {"output": "out", "block": 448, "workers": 1, "map": False}
    monkeypatch.setattr(segmentation, "segment_block", fail_at_the_third)
    with pytest.raises(geodamage.ImageryError, match="connection"):
        geodamage.infer(AFTER, **options)
    monkeypatch.setattr(segmentation, "segment_block", record)
    geodamage.infer(AFTER, **options)
    assert len(segmented) == len(set(segmented)) > 2


def test_a_locked_file_leaves_the_earlier_result_whole(detected, copy_of, monkeypatch):
    folder, rename = copy_of(detected), os.rename
    before = {path.name: path.read_bytes() for path in folder.iterdir()}

    def like_windows(source, target):
        if Path(source) == folder / "damage.tif":
            raise PermissionError(errno.EACCES, "The file is being used by another process")
        rename(source, target)

    monkeypatch.setattr(os, "rename", like_windows)
    with pytest.raises(geodamage.OutputError, match="close any program"):
        geodamage.infer(AFTER, buildings=POINTS, output=folder, overwrite=True)
    assert {path.name: path.read_bytes() for path in folder.iterdir() if path.is_file()} == before


def test_two_runs_into_one_folder_are_refused(town, tmp_path, spawn):
    process = spawn("infer", town[0], "-o", "out", *OPTIONS)
    wait_for(lambda: finished_blocks(tmp_path))
    with pytest.raises(geodamage.OutputError, match="Another run"):
        geodamage.infer(AFTER, output="out", overwrite=True)
    process.communicate()
    assert_same("out", town[1])


@pytest.fixture
def cluster(tmp_path):
    """A real scheduler, and two worker processes, on loopback."""
    from distributed import Client

    def start(module, *arguments):
        command = [
            sys.executable,
            "-m",
            f"distributed.cli.{module}",
            "--scheduler-file",
            "scheduler.json",
            "--host",
            "127.0.0.1",
            "--no-dashboard",
        ]
        return subprocess.Popen(
            [*command, "--dashboard-address", "127.0.0.1:0", *arguments], stderr=subprocess.DEVNULL
        )

    processes = [
        start("dask_scheduler", "--port", "0"),
        *(start("dask_worker", "--nthreads", "1", "--no-nanny") for _ in range(2)),
    ]
    try:
        with Client(scheduler_file="scheduler.json", timeout=90) as client:
            client.wait_for_workers(2, timeout=90)
            yield client.scheduler.address, processes[1:]
    finally:
        for process in processes:
            process.kill()
            process.wait()


def test_a_cluster_that_loses_a_worker_gives_the_local_result(town, cluster, tmp_path, spawn):
    address, workers = cluster
    process = spawn("infer", town[0], "-o", "out", "--scheduler", address, *OPTIONS)
    wait_for(lambda: finished_blocks(tmp_path) >= 3 or process.poll() is not None)
    workers[0].kill()
    assert process.poll() is None
    errors = process.communicate()[1]
    assert process.returncode == 0, errors
    assert_same("out", town[1])
    far, near = (
        geodamage.crop(AFTER, POINTS, size=32, output=name, scheduler=where)
        for name, where in (("far", address), ("near", None))
    )
    assert all(
        Path("far", path).read_bytes() == Path("near", path).read_bytes() for path in near.chip
    ) and far.chip.equals(near.chip)
