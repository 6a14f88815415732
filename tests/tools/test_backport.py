import ast
import runpy
import subprocess
import sys
from pathlib import Path

import pytest

SCRIPT = Path(__file__).parents[2] / "tools" / "backport.py"
pytestmark = pytest.mark.skipif(not SCRIPT.exists(), reason="a backported copy has no tools directory")

PROGRAM = """
import sys
from typing import get_type_hints
lazy import missing_package
lazy from fractions import Fraction

def halve_value[Value = int](value: Later) -> Fraction:
    return Fraction(value, 2)

def shadow_import(Fraction):
    def get_default(value: Fraction): ...
    return get_type_hints(get_default)

class Later: ...

print("fractions" in sys.modules, halve_value(1), get_type_hints(halve_value), shadow_import(int))
print([*row for row in ("ab", "c")], {**row for row in ({1: 2}, {3: 4})}, [*map(pow, [2], [3], strict=True)])
for call in (lambda: missing_package.value, lambda: [*map(pow, [2], [], strict=True)]):
    try:
        call()
    except ImportError, ValueError:
        print("raised")
"""


def test_a_backported_program_has_the_same_output():
    backported = runpy.run_path(SCRIPT)["backport_source"](PROGRAM)
    expected, actual = (subprocess.check_output([sys.executable, "-c", source]) for source in (PROGRAM, backported))
    assert actual == expected
    assert actual.startswith(b"False 1/2")
    assert "-> '_this_module.Fraction'" in backported
    assert "zip([2], [3], strict=True)" in backported


def test_the_backported_project_parses_as_python_3_12_and_has_metadata(tmp_path):
    subprocess.run([sys.executable, SCRIPT, tmp_path / "copy"], check=True)
    for path in tmp_path.rglob("*.py"):
        ast.parse(path.read_bytes(), feature_version=(3, 12))
    # -S hides the installed package.
    command = [sys.executable, "-S", "-c", "import graphtide, importlib.metadata as m; print(m.version('graphtide'))"]
    assert subprocess.check_output(command, cwd=tmp_path / "copy" / "src").strip()
