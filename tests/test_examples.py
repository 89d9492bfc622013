import runpy
import sys

import pytest
from helpers import AFTER, ROOT, read, save

EXPECTED = {
    "flood_drone_photos.py": "flooded buildings",
    "hurricane_before_after.py": "contact-sheet.png",
    "wildfire_points_to_map.py": "By burn:",
    "xarray_api.py": "expected hectares burnt",
}


@pytest.mark.parametrize(
    "script", sorted((ROOT / "examples").glob("*.py")), ids=lambda path: path.name
)
def test_the_examples_run(script, tmp_path, monkeypatch, capsys):
    photos = [
        save(tmp_path / f"{n}.png", read(AFTER)[:, :240, n : n + 320], None, None, driver="PNG")
        for n in (0, 99)
    ]
    monkeypatch.setattr(sys, "argv", [str(script), *map(str, photos * ("flood" in script.name))])
    runpy.run_path(str(script), run_name="__main__")
    assert EXPECTED[script.name] in capsys.readouterr().out
