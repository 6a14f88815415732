import pytest

from graphtide import InputError, read_events
from graphtide.data.readers.node_tables import read_node_ids


@pytest.fixture
def schema(write_file):
    return read_events(write_file("user,item,time\nZoë,a,1\n".encode("cp1252")), encoding="cp1252").schema


@pytest.mark.parametrize("text", ["node\nZoë\n", "Node ID\nZoë\n", "id,node\n1,Zoë\n", "User,age\nZoë,3\n"])
def test_id_file_is_read_with_schema_options(text, schema, write_file):
    assert read_node_ids(write_file(text.encode("cp1252"), "nodes.csv"), schema) == ["Zoë"]


def test_dict_is_rejected(schema):
    with pytest.raises(InputError, match="one column"):
        read_node_ids({"node": ["Zoë"]}, schema)
