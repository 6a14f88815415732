"""Run a graphtide command in a subprocess, and measure its wall time and peak memory."""

import subprocess
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from harness.timing import time_call

# A direct child would inherit this process's ru_maxrss, so a small intermediate process starts the command.
_PEAK_MEMORY_SCRIPT = """
import contextlib, psutil, resource, subprocess, sys, threading, time

def sample_memory():
    global anonymous_bytes
    with contextlib.suppress(psutil.Error):
        while memory := psutil.Process(process.pid).memory_info():
            anonymous_bytes = max(anonymous_bytes, memory.rss - getattr(memory, "shared", 0))
            time.sleep(0.1)

process, anonymous_bytes = subprocess.Popen(sys.argv[1:]), 0
threading.Thread(target=sample_memory, daemon=True).start()
if process.wait():
    sys.exit(process.returncode)
print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss, anonymous_bytes)
"""
MAXRSS_UNIT_BYTES = 1 if sys.platform == "darwin" else 1024
GRAPHTIDE_COMMAND = [sys.executable, "-m", "graphtide"]
TRAIN_LINKS_ARGUMENTS = ["train", "links", "events.csv", "-o", "model", "--json"]


class CommandResult(NamedTuple):
    seconds: float  # including start-up
    peak_megabytes: float  # of the command's largest process
    stdout: str
    anonymous_megabytes: float  # the peak without mapped files, sampled ten times a second


def run_command(command: Sequence[str], working_directory: str | Path) -> CommandResult:
    wrapped_command = [sys.executable, "-c", _PEAK_MEMORY_SCRIPT, *command]
    seconds, output = time_call(subprocess.check_output, wrapped_command, cwd=working_directory, text=True)
    *lines, last_line = output.splitlines()
    maxrss, anonymous_bytes = map(int, last_line.split())
    return CommandResult(seconds, maxrss * MAXRSS_UNIT_BYTES / 1e6, "\n".join(lines), anonymous_bytes / 1e6)


def run_train_links(working_directory: str, *options: str) -> CommandResult:
    """Train on events.csv in `working_directory`. The result's `stdout` is the report as JSON."""
    return run_command([*GRAPHTIDE_COMMAND, *TRAIN_LINKS_ARGUMENTS, *options], working_directory)
