"""The kernel cache: read-only file systems, and invalidation when a dependency changes."""

import os
import subprocess
import sys

import pytest

# Permissions do not restrict root, so an audit hook simulates the read-only file system.
PROGRAM = """
import errno, os, sys
import graphtide.runtime.jit

def reject_writes(event, arguments):
    if event == "os.mkdir" or (event == "open" and arguments[2] & (os.O_WRONLY | os.O_RDWR)):
        raise OSError(errno.EROFS, "Read-only file system")

if sys.argv[1] == "read-only":
    sys.addaudithook(reject_writes)
from doubling import double_value
print(double_value(21), double_value.stats.cache_hits.total())
"""
KERNEL = """
from graphtide.runtime.jit import kernel

@kernel
def double_value(value):
    return 2 * value
"""
PACKAGE_FILES = {
    "__init__.py": "",
    "constants.py": "FACTOR = 2",
    "derived.py": "from .constants import FACTOR\nSCALE = 10 * FACTOR",
    "callee.py": "from graphtide.runtime.jit import inner_kernel as renamed\n@renamed\ndef get_offset(): return 1",
    "unrelated.py": "VALUE = 1",
    "caller.py": """
from example import callee
from example.derived import SCALE
from graphtide.runtime.jit import kernel

@kernel
def compute_value():
    return SCALE + callee.get_offset()
""",
}
CALL_KERNEL = "from example.caller import compute_value as f; print(f(), f.stats.cache_hits.total())"


@pytest.fixture
def run_program(tmp_path):
    (tmp_path / "doubling.py").write_text(KERNEL)

    def run_in_subprocess(mode, cache_directory=""):
        environment = os.environ | {"NUMBA_CACHE_DIR": cache_directory and str(tmp_path / cache_directory)}
        return subprocess.check_output([sys.executable, "-c", PROGRAM, mode], cwd=tmp_path, env=environment).split()

    return run_in_subprocess


def test_a_kernel_runs_without_a_writable_cache_directory(run_program, tmp_path):
    assert run_program("read-only") == [b"42", b"0"]
    assert not list(tmp_path.rglob("*.nbi"))


@pytest.mark.parametrize("cache_directory", ["", "cache"])
def test_a_read_only_install_loads_precompiled_kernels(run_program, cache_directory):
    assert run_program("writable", cache_directory) == [b"42", b"0"]
    assert run_program("read-only", cache_directory) == [b"42", b"1"]


def test_a_kernel_is_recompiled_only_if_a_module_that_it_imports_changes(tmp_path):
    def edit_and_call(name, old_text, new_text):
        (package / name).write_text(PACKAGE_FILES[name].replace(old_text, new_text))
        # -B, because Python's own bytecode cache misses a same-size edit within one second.
        value, cache_hits = subprocess.check_output([sys.executable, "-B", "-c", CALL_KERNEL], cwd=tmp_path).split()
        return int(value), int(cache_hits)

    (package := tmp_path / "example").mkdir()
    for name, source in PACKAGE_FILES.items():
        (package / name).write_text(source)
    assert edit_and_call("unrelated.py", "1", "2") == (21, 0)
    assert edit_and_call("unrelated.py", "1", "3") == (21, 1)
    assert edit_and_call("callee.py", "return 1", "return 5") == (25, 0)
    assert edit_and_call("constants.py", "2", "3") == (35, 0)
