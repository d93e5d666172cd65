"""Waypoint files as people save them."""

import pytest

from controller.goal_file import read_columns
from firmware_bridge.errors import Refusal

UNITS = dict.fromkeys("xyz", "m")
CLEAN = "x,y,z\n0.3,-0.1,0.25\n0.4,0,0.2\n"


def read(tmp_path, text):
    path = tmp_path / "goals.csv"
    path.write_bytes(text if isinstance(text, bytes) else text.encode())
    return read_columns(path, UNITS).tolist()


@pytest.mark.parametrize(
    "text",
    [
        CLEAN,
        "\ufeff" + CLEAN.replace("\n", "\r\n"),
        CLEAN.replace("\n", "\r"),
        CLEAN.upper().replace(",", " , "),
        CLEAN.replace(",", ";"),
        CLEAN.replace(",", ";").replace(".", ","),
        CLEAN.replace(",", "\t"),
        "sep=;\n" + CLEAN.replace(",", ";"),
        "\n,,\n# a comment\n" + CLEAN.replace("\n", ",,\n\n;;\n"),
        CLEAN.removeprefix("x,y,z\n").strip(),
        'name,Z (m),y [m],"x",note\n"a, b",0.25,\N{MINUS SIGN}0.1,"0.3",slow\nc,2e-1,0,.4,\n',
    ],
)
def test_each_way_of_saving_gives_the_same_goals(tmp_path, text):
    assert read(tmp_path, text) == [[0.3, -0.1, 0.25], [0.4, 0, 0.2]]


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("", "no rows"),
        ("x,y,z\n", "no rows"),
        (CLEAN.encode("utf-16"), "UTF-8"),
        ("My goals\n" + CLEAN, "line 1 must name the column x"),
        ("x,y,y,z\n1,2,3,4", "column y once"),
        ("x (mm),y,z\n300,0,0.2", "x in mm: convert it to m"),
        (CLEAN + "\n0.3,0.1\n", "line 5 has 2 values"),
        ("x,y,z\n0,3,0,1,0,2\n", "decimal commas"),
        (CLEAN + "0.3,,0.1\n", "line 4: y must be a finite number"),
        (CLEAN + "0.3,nan,0.1\n", "line 4: y must be a finite number"),
        ("0.3,O.1,0.2\n0.3,0.1,0.2\n", "line 1: y must be"),
        (CLEAN + "#REF!,0.1,0.2\n", "line 4: x must be"),
        ("nan,nan,nan\n0.3,0.1,0.2\n", "line 1"),
    ],
)
def test_a_mistake_is_named(tmp_path, text, cause):
    with pytest.raises(Refusal, match=cause):
        read(tmp_path, text)
