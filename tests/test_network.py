"""Imagery over a poor connection. Every server here is our own, on loopback."""

import os
import shutil
import subprocess
import sys
import time
import zipfile

import numpy as np
import pytest
import rasterio.shutil
from deliveries import GRID, POST, PRE, maxar, picture, server_fixture, shows, sort  # noqa: F401
from helpers import AFTER, OUTLINES, at, noise, save

import geodamage
from geodamage.box import Box
from geodamage.imagery import SavedSource, reopen_scene
from geodamage.imagery.cached import PIECE

TOKEN = "s3cret"


@pytest.fixture
def url(server):
    """The sample as a file of many pieces, at an address with a secret."""
    rasterio.shutil.copy(
        AFTER, server.folder / "cog.tif", driver="COG", compress="none", blocksize=256
    )
    return f"http://me:{TOKEN}@127.0.0.1:{server.server_port}/cog.tif?token={TOKEN}"


def test_a_url_gives_the_files_result_works_offline_and_keeps_its_secret(
    server, url, run, tmp_path
):
    printed = run("infer", url, "--buildings", OUTLINES, "--no-map", "--workers", 3, "-v")
    local = geodamage.infer(AFTER, buildings=OUTLINES, output="local", map=False)
    assert geodamage.Assessment("cog-assessment").buildings.confidence.equals(
        local.buildings.confidence
    )
    server.stop()
    printed += run("map", "cog-assessment")
    printed += run("infer", url, "--buildings", OUTLINES, "--no-map", "-o", "again")
    assert geodamage.Assessment("again").counts == local.counts
    assert shows(geodamage.Assessment("cog-assessment").scenes["post"], POST)
    assert TOKEN not in printed
    for path in filter(os.path.isfile, tmp_path.rglob("*")):
        assert TOKEN.encode() not in path.read_bytes()
    with zipfile.ZipFile("cog-assessment/project.qgz") as project:
        assert TOKEN.encode() not in project.read(project.namelist()[0])


def test_bytes_are_fetched_once_even_under_a_new_token(server, url):
    first = sort(url).scene
    assert shows(first, POST)
    server.sent = 0
    second = sort(url.replace("token=", "token=new")).scene
    assert shows(second, POST) and server.sent == PIECE
    assert first.on(GRID).identity == second.on(GRID).identity


def test_a_file_that_changes_on_the_server_is_fetched_anew(server, url):
    old = sort(url).scene
    save(server.folder / "cog.tif", PRE)
    with pytest.raises(geodamage.ImageryError, match="changed on the server"):
        picture(old)
    assert shows(sort(url).scene, PRE)


def stall(request):
    return request.server.stopped.wait(5) or True


def trickle(request):
    request.answer(200, **{"Content-Length": 10**6})
    while not request.server.stopped.wait(0.05):
        request.wfile.write(b"x")
    return True


def cut_short(request):
    return not request.answer(200, b"II*\0", **{"Content-Length": 10**6})


def status(code):
    return lambda request: not request.answer(code)


@pytest.mark.parametrize(
    ("fault", "words", "attempts"),
    [
        (stall, "timed out", 3),
        (trickle, "timed out", 3),
        (cut_short, "connection broke", 3),
        (status(503), "503", 3),
        (status(403), "403 Forbidden; access is denied", 1),
        (status(404), "404", 1),
    ],
)
def test_each_fault_is_named_after_few_attempts(
    server, url, refused, monkeypatch, fault, words, attempts
):
    monkeypatch.setenv("GEODAMAGE_TIMEOUT", "0.3")
    server.interfere = fault
    message = refused("infer", url)
    assert words in message and "cog.tif" in message
    assert TOKEN not in message and "truncated" not in message
    assert len(server.asked) == attempts


def test_a_server_that_is_down_or_sends_a_page_is_named(server, url, refused):
    (server.folder / "cog.tif").write_text("<html>Please log in</html>")
    message = refused("infer", url)
    assert "not a raster" in message and TOKEN not in message
    server.stop()
    assert "cannot be reached" in refused("infer", f"{server.url}/other.tif")


def test_passing_faults_are_ridden_out(server, url):
    server.interfere = lambda request: len(server.asked) % 3 and status(503)(request)
    assert shows(sort(url).scene, POST)


def test_a_server_without_ranges_is_read_whole(server, url):
    server.ranges = False
    assert shows(sort(url).scene, POST) and len(server.asked) == 2


def test_a_run_that_loses_its_connection_resumes(server, url, tmp_path):
    options = {"block": 256, "tile": 256, "workers": 1, "map": False}
    late = (server.folder / "cog.tif").stat().st_size - 3 * PIECE
    server.interfere = lambda request: request.end > late and status(403)(request)
    with pytest.raises(geodamage.ImageryError, match="403"):
        geodamage.infer(url, output="out", **options)
    finished = {path: path.stat().st_mtime_ns for path in tmp_path.glob(".out*/scratch/*/*")}
    assert finished
    with pytest.raises(geodamage.ImageryError, match="403"):
        geodamage.infer(url, output="out", **options)
    assert {p: p.stat().st_mtime_ns for p in tmp_path.glob(".out*/scratch/*/*")} == finished
    server.interfere = lambda request: False
    clean = geodamage.infer(AFTER, output="clean", **options)
    assert geodamage.infer(url, output="out", **options).counts == clean.counts


def test_offline_a_picture_shows_what_was_fetched(server, tmp_path):
    data = noise(2048, 2048)
    plain = save(tmp_path / "plain.tif", data)
    rasterio.shutil.copy(
        plain, server.folder / "a.tif", driver="COG", compress="none", blocksize=256
    )
    scene = sort(f"{server.url}/a.tif").scene
    scene.on(scene.grid).read(Box(0, 0, 1024, 1024))
    server.stop()
    saved = [SavedSource.of(scene.sources[0], tmp_path)]
    half = scene.grid.resized(1024, 1024)
    shown = reopen_scene(saved, tmp_path, for_display=True).on(half).read(half.box)
    assert shown.valid[:440, :440].all() and not shown.valid[-100:].any()
    assert abs(int(shown.rgb[0, 0, 0]) - data[0, :2, :2].mean()) <= 1
    with pytest.raises(geodamage.ImageryError, match="cannot be reached"):
        picture(reopen_scene(saved, tmp_path), half)


def test_a_remote_zip_or_vrt_is_read_in_place(server):
    tile = save(server.folder / "tiles/a b.tif", POST)
    rasterio.shutil.copy(tile, server.folder / "mosaic.vrt", driver="VRT")
    shutil.make_archive(server.folder / "order", "zip", tile.parent)
    for _ in ("online", "offline"):
        for name in ("mosaic.vrt", "order.zip"):
            assert shows(sort(f"{server.url}/{name}?token={TOKEN}").scene, POST)
        server.stop()


def test_a_signed_catalog_signs_its_relative_links(server):
    maxar(server.folder)
    server.interfere = lambda request: "sig" not in request.query and status(403)(request)
    inventory = sort(f"{server.url}/catalog.json?sig={TOKEN}")
    assert shows(inventory.scene, POST) and TOKEN not in str(inventory.listing)


def test_a_dry_run_fetches_only_headers_and_counts_the_rest(server, url):
    plan = geodamage.infer(url, dry_run=True)
    assert server.sent == PIECE
    assert plan.download_bytes == (server.folder / "cog.tif").stat().st_size - PIECE


def test_a_changed_tile_behind_a_vrt_is_new_imagery(tmp_path):
    tile = save(tmp_path / "tile.tif", PRE)
    rasterio.shutil.copy(tile, "inner.vrt", driver="VRT")
    text = (tmp_path / "inner.vrt").read_text()
    (tmp_path / "outer.vrt").write_text(text.replace("tile.tif", "inner.vrt"))
    old = sort("outer.vrt").scene
    assert shows(old, PRE) and sort("outer.vrt").scene.on(GRID).identity == old.on(GRID).identity
    time.sleep(0.02)
    save(tile, POST, at(0, 0))
    new = sort("outer.vrt").scene
    assert new.on(GRID).identity != old.on(GRID).identity and shows(new, POST)


def test_cloud_storage_is_read_through_gdal(server, tmp_path):
    """GDAL may hold Python's lock while it waits, so it runs apart from the server."""
    save(server.folder / "bucket/a.tif", POST)
    save(server.folder / "account/bucket/a.tif", POST)
    host = f"127.0.0.1:{server.server_port}"
    # Each service is pointed at our server, and none may look for credentials anywhere.
    settings = {
        "AWS_S3_ENDPOINT": host,
        "AWS_HTTPS": "NO",
        "AWS_VIRTUAL_HOSTING": "FALSE",
        "AWS_NO_SIGN_REQUEST": "YES",
        "CPL_GS_ENDPOINT": f"{server.url}/",
        "GS_NO_SIGN_REQUEST": "YES",
        "CPL_MACHINE_IS_GCE": "NO",
        "AZURE_STORAGE_CONNECTION_STRING": (
            f"AccountName=account;AccountKey=a2V5;BlobEndpoint={server.url}/account"
        ),
        "AZURE_NO_SIGN_REQUEST": "YES",
        "CPL_AWS_EC2_API_ROOT_URL": server.url,
        "CPL_GCE_CREDENTIALS_URL": server.url,
        "CPL_AZURE_VM_API_ROOT_URL": server.url,
        "http_proxy": server.url,
        "https_proxy": server.url,
        "GEODAMAGE_TIMEOUT": "1",
    }
    faults = {"bucket/denied.tif": status(403), "bucket/slow.tif": stall}
    server.interfere = lambda request: request.file in faults and faults[request.file](request)
    script = """
import sys
from geodamage import ImageryError, remote
from geodamage.imagery import open_scene
remote.PAUSES = (0.01,)
for name in sys.argv[1:]:
    try:
        scene = open_scene(name + ".tif")
        print(scene.on(scene.grid).read(scene.grid.box).rgb.sum())
    except ImageryError as error:
        print(error)
"""
    names = [f"{service}://bucket/a" for service in ("s3", "gs", "az")]
    names += ["s3://bucket/denied", "s3://bucket/slow"]
    done = subprocess.run(
        [sys.executable, "-c", script, *names],
        env=os.environ | settings,
        capture_output=True,
        text=True,
    )
    *sums, denied, slow = done.stdout.splitlines()
    assert sums == [str(np.sum(POST))] * 3, done.stderr
    assert "403" in denied and "slow" in slow.partition("(")[2] and "truncated" not in done.stdout
