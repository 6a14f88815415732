import sys

from graphtide.cli import run_program

sys.exit(run_program())
