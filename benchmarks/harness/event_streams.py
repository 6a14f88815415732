"""The benchmarks' event streams, read from their original files in `$GRAPHTIDE_DATA/events`."""

import pandas as pd

from harness.data_files import require_data_file


def read_stream(name: str) -> pd.DataFrame:
    """Return the columns src, dst, time and optionally type, sorted by time. User and item ids are disjoint."""
    return STREAM_READERS[name]().astype({"time": "int64"}).sort_values("time", kind="stable", ignore_index=True)


def _read_csv(file_name: str, **options) -> pd.DataFrame:
    return pd.read_csv(require_data_file("events", file_name), **options)


def _read_snap_file(file_name: str) -> pd.DataFrame:
    return _read_csv(file_name, sep=" ", names=["src", "dst", "time"])


def _build_bipartite_stream(users: pd.Series, items: pd.Series, times: pd.Series, types: pd.Series) -> pd.DataFrame:
    return pd.DataFrame({"src": "u" + users, "dst": "i" + items, "time": times, "type": types})


def _read_mathoverflow() -> pd.DataFrame:
    return pd.concat(
        _read_snap_file(f"sx-mathoverflow-{event_type}.txt.gz").assign(type=event_type)
        for event_type in ("a2q", "c2q", "c2a")
    )


def _read_movielens() -> pd.DataFrame:
    table = _read_csv("u.data", sep="\t", names=["user", "item", "rating", "time"], dtype=str)
    return _build_bipartite_stream(table["user"], table["item"], table["time"], table["rating"])


def _read_deskdrop() -> pd.DataFrame:
    table = _read_csv("deskdrop.csv.gz", dtype=str)
    return _build_bipartite_stream(table["personId"], table["contentId"], table["timestamp"], table["eventType"])


def _read_retail() -> pd.DataFrame:
    table = _read_csv("online_retail.csv.gz", dtype=str).dropna(subset="CustomerID")
    seconds = pd.to_datetime(table["InvoiceDate"]).dt.as_unit("s").astype("int64")
    event_types = table["InvoiceNo"].str.startswith("C").map({True: "cancel", False: "buy"})
    return _build_bipartite_stream(table["CustomerID"], table["StockCode"], seconds, event_types)


STREAM_READERS = {
    "uci": lambda: _read_snap_file("CollegeMsg.txt.gz"),
    "enron": lambda: _read_csv("ml_enron.csv.gz")[["u", "i", "ts"]].set_axis(["src", "dst", "time"], axis=1),
    "wikipedia": lambda: _read_snap_file("ml_wikipedia.txt.gz"),
    "mathoverflow": _read_mathoverflow,
    "movielens": _read_movielens,
    "askubuntu": lambda: _read_snap_file("sx-askubuntu-a2q.txt.gz"),
    "deskdrop": _read_deskdrop,
    "retail": _read_retail,
}
PAPER_STREAMS = ["uci", "enron", "wikipedia", "mathoverflow", "movielens"]
