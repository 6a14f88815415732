"""Delimiters, preambles, stray quotes and the choice of the header row."""

import pytest

from graphtide.data.readers.events import read_events, read_events_with_schema
from graphtide.data.readers.snapshots.reader import read_snapshots
from graphtide.errors import InputError

CLEAN = "src,dst,time\na,b,1\nb,c,2\nc,a,3\n"
EXPECTED = [("a", "b", 1), ("b", "c", 2), ("c", "a", 3)]
POSITIONS = {"src": 1, "dst": 2, "time": 3, "src_type": "node", "dst_type": "node"}
PAIRED_QUOTES = 'src,dst,time,note\na,b,1,"open\nb,c,2,x\nc,a,3,5 inch"\n'


@pytest.mark.parametrize(
    ("text", "options"),
    [
        (CLEAN.replace(",", "::"), {}),
        (CLEAN.replace(",", "||"), {"delimiter": "||"}),
        (CLEAN.replace(",", "§"), {"delimiter": "§"}),
        (CLEAN.replace(",", "\t"), {"delimiter": "\\t"}),
        ("a note\n" * 70 + CLEAN, {"skip_rows": 70}),
        (PAIRED_QUOTES, {"quoting": False}),
        (PAIRED_QUOTES.replace(",", "\t"), {}),
        (PAIRED_QUOTES.replace(",", "::"), {}),
        ('src\tdst\ttime\tx\ty\na\tb\t1\t"p\tq"\nb\tc\t2\t\t\nc\ta\t3\t\t\n', {}),
        ('src\tdst\ttime\tnote\na\tb\t1\t"two\nlines"\n"b"\tc\t2\t\nc\ta\t3\t\n', {}),
    ],
)
def test_dialect_gives_clean_events_and_model_accepts_plain_csv(text, options, write_file, list_events):
    path = write_file(text)
    events = read_events(path, **options)
    assert list_events(events) == EXPECTED
    for later in (path, write_file(CLEAN, "later.csv")):
        assert list_events(read_events_with_schema(later, events.schema)) == EXPECTED


def test_delimiter_within_a_field_is_preserved(write_file, list_events):
    assert list_events(read_events(write_file('src::dst::time\n"a::b"::c:d::1\n'))) == [("a::b", "c:d", 1)]
    assert list_events(read_events(write_file("fe80::1,fe80::2,1\n"), **POSITIONS)) == [("fe80::1", "fe80::2", 1)]


def test_quotes_that_merge_csv_rows_need_an_option(write_file):
    path = write_file(PAIRED_QUOTES)
    with pytest.raises(InputError, match=r"row 2.*quoting=True.*quoting=False"):
        read_events(path)
    assert len(read_events(path, quoting=True)) == 1


def test_stray_quote_after_the_sample_disables_quoting_for_the_file(write_file, list_events):
    text = 'src\tdst\ttime\n"a"\tb\t0\n' + "a\tb\t1\n" * 50_000 + '"big" al\tb\t2\n'
    assert list_events(read_events(write_file(text)))[::50_001] == [('"a"', "b", 0), ('"big" al', "b", 2)]


@pytest.mark.parametrize("text", ['"a\tb\t1\nb\tc\t2\nc\ta\t3\n', '"a"\t"b"\t1\n"b\t"c"\t2\n"c"\t"a"\t3\n'])
def test_unbalanced_quote_raises_if_the_first_row_has_quotes(text, write_file):
    with pytest.raises(InputError, match="quoting=False"):
        read_events(write_file(text), **POSITIONS)
    assert len(read_events(write_file(text), **POSITIONS, quoting=False)) == 3


def test_skip_rows_drops_no_rows_of_other_tables(write_file):
    schema = read_events(write_file("title\na,b,1\nb,c,2\n"), skip_rows=1, **POSITIONS).schema
    with pytest.raises(InputError, match="skip_rows would drop"):
        read_events_with_schema(write_file("a,b,3\nb,c,4\n"), schema)
    readings = write_file("note\n" * 60 + "time,node,x\n1,a,1\n2,b,1\n")
    assert len(read_snapshots(readings, write_file("src,dst\na,b\n", "edges.csv"), skip_rows=60).edges.src) == 1


@pytest.mark.parametrize(
    "text",
    ["who,what,time,p,q\na,b,1,user,item\nb,c,2,x,y\n", "who\twhat\ttime\ttags\na\tb\t1\tx,user,item\nb\tc\t2\t\n"],
)
def test_data_row_does_not_outrank_the_header(text, write_file):
    for header_text in (text, text.replace("time", "when")):
        with pytest.raises(InputError, match="Its columns are 'who', 'what'"):
            read_events(write_file(header_text))
