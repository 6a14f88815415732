import gzip

import pytest


@pytest.fixture
def write_file(tmp_path):
    """Write text to a file, byte for byte, and return its path."""

    def write_file(text, name="log.csv"):
        path = tmp_path / name
        path.parent.mkdir(exist_ok=True)
        content = text if isinstance(text, bytes) else text.encode()
        path.write_bytes(gzip.compress(content) if name.endswith(".gz") else content)
        return path

    return write_file


@pytest.fixture
def list_events():
    """Convert events or queries to (source id, destination id, ticks) tuples."""

    def list_events(events):
        ids = events.nodes.get_level_values("id")
        return list(zip(ids[events.src], ids[events.dst], events.time.tolist(), strict=True))

    return list_events
