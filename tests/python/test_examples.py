"""The examples run, and learn."""

import re
import runpy
import sys
from pathlib import Path

import pytest

EXAMPLES = Path(__file__).parents[2] / "examples"


@pytest.fixture
def run(monkeypatch, capsys):
    def run(name, *arguments):
        monkeypatch.setattr(sys, "argv", [name, *map(str, arguments)])
        runpy.run_path(str(EXAMPLES / name), run_name="__main__")
        return capsys.readouterr().out

    return run


def test_dlrm(run):
    losses = [float(loss) for loss in re.findall(r"loss (\S+)", run("dlrm.py"))]
    assert losses[-1] < 0.55 < losses[0]


def test_two_towers(run):
    popular, model = map(float, re.findall(r"recall@10 (\S+)", run("two_towers.py")))
    assert model > 2 * popular > 0


def test_two_towers_reads_ratings_as_people_save_them(run, tmp_path):
    rows = [f"{user},{user % 3 + 7 * turn},4.0,{turn}" for user in range(30) for turn in range(6)]
    lines, path = ["userId,movieId,rating,timestamp", *rows], tmp_path / "ratings.csv"
    path.write_text("\n".join(lines))
    clean = run("two_towers.py", path, "--steps=3")
    assert "180 ratings of 18 items by 30 users" in clean
    path.write_text("\ufeff" + "\r\n".join(lines).upper() + "\r\n\r\n", newline="")
    assert run("two_towers.py", path, "--steps=3") == clean
    path.write_text("\n".join(lines).replace(",", ";"))
    with pytest.raises(SystemExit, match="separated by commas"):
        run("two_towers.py", path)
