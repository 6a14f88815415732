import gc
import os
import shutil
import subprocess
import tempfile
from pathlib import Path
from urllib.parse import quote

import pytest
from hypothesis import settings

from shape_checks import install_shape_checks

# Test processes share the cores, so OpenMP threads that spin-wait would slow each other down severalfold.
os.environ.setdefault("OMP_WAIT_POLICY", "PASSIVE")
os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
# As in `run_program`: each full garbage collection traverses torch, pandas and every collected test.
gc.set_threshold(20_000, 10, 100)

# Modules that define kernels are omitted, because Numba needs unwrapped functions.
SHAPE_CHECKED_MODULES = [
    "graphtide.links.models.htgraph.attention",
    "graphtide.links.models.htgraph.decoder",
    "graphtide.links.models.htgraph.embedding",
    "graphtide.links.models.htgraph.encoder",
    "graphtide.links.models.htgraph.memory",
    "graphtide.links.models.htgraph.network",
    "graphtide.nodes.models.idgnn.fixed_point",
    "graphtide.nodes.models.idgnn.encoder",
    "graphtide.nodes.models.idgnn.projection",
    "graphtide.nodes.models.idgnn.network",
]
install_shape_checks(SHAPE_CHECKED_MODULES)

# The slowest files, and those that take over 5 seconds and are collected near the end.
SLOW_FILES = {
    *("test_workers.py", "test_attached.py", "test_model_behavior.py", "test_server.py", "test_regressor.py"),
    *("test_docs.py", "test_examples.py", "test_checkpoints.py", "test_backport.py", "test_jit_cache.py"),
}

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=60)
settings.load_profile("seeded")


def pytest_collection_modifyitems(items):
    """Start the slowest files first, so that the test processes finish at about the same time."""
    items.sort(key=lambda item: item.path.name not in SLOW_FILES)


@pytest.fixture(scope="session")
def data_directory():
    if "GRAPHTIDE_DATA" not in os.environ:
        pytest.skip("GRAPHTIDE_DATA is not set")
    return os.environ["GRAPHTIDE_DATA"]


@pytest.fixture(scope="session")
def postgresql_url():
    """The URL of a temporary server, which listens only on a Unix socket. Its password is `s3cret/pw`."""
    initdb = max(Path("/usr/lib/postgresql").glob("*/bin/initdb"), default=None) or shutil.which("initdb")
    if initdb is None:
        pytest.skip("PostgreSQL is not installed")
    user = "nobody" if os.geteuid() == 0 else None  # PostgreSQL refuses to run as root.
    # pytest's own temporary paths are private to the current user, and too long for a socket.
    with tempfile.TemporaryDirectory() as directory:

        def run_program(name, *arguments):
            command = [Path(initdb).resolve().with_name(name), "-D", "data", *arguments]
            subprocess.run(command, cwd=directory, user=user, check=True, timeout=120)

        Path(directory, "password").write_text("s3cret/pw")
        for path in (directory, Path(directory, "password")) if user else ():
            shutil.chown(path, user)
        run_program(
            "initdb", "-U", "ann", "--pwfile=password", "-A", "scram-sha-256", "-E", "UTF8", "--no-locale", "-N"
        )
        run_program("pg_ctl", "start", "-l", "server.log", "-o", f"-h '' -p 5432 -k '{directory}'")
        try:
            yield f"postgresql://ann:s3cret%2Fpw@{quote(directory, safe='')}:5432/postgres"
        finally:
            run_program("pg_ctl", "stop", "-m", "immediate")
