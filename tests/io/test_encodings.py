import pytest

from graphtide import read_events
from graphtide.data.readers.events import read_events_with_schema

TEXT = "src,dst,time\nZoë,José,1\n"


@pytest.fixture
def schema(tmp_path):
    (tmp_path / "first.csv").write_bytes(TEXT.encode("cp1252"))
    return read_events(tmp_path / "first.csv", encoding="cp1252").schema


@pytest.mark.parametrize("src", ["Zoë", "plain"])
def test_schema_encoding_applies_to_later_files(tmp_path, schema, src):
    (tmp_path / "later.csv").write_bytes(f"src,dst,time\n{src},b,2\n".encode("cp1252"))
    assert read_events_with_schema(tmp_path / "later.csv", schema).nodes[0] == ("node", src)
