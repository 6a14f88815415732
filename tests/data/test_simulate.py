import numpy as np
import pytest

import graphtide as gt
from graphtide.links.data.memory_estimate import estimate_count_keys
from graphtide.runtime import mapped_arrays

STREAM = gt.simulate_events(200_000, 8000)


def test_stream_has_requested_size_and_is_seeded():
    events = gt.read_events(STREAM)
    assert (len(events), len(events.nodes), len(events.types)) == (200_000, 8000, 3)
    assert STREAM["time"].is_monotonic_increasing
    assert gt.simulate_events(500, 50, seed=1).equals(gt.simulate_events(500, 50, seed=1))
    assert not gt.simulate_events(500, 50, seed=1).equals(gt.simulate_events(500, 50, seed=2))
    with pytest.raises(gt.InputError, match="as many events as nodes"):
        gt.simulate_events(5, 50)


def test_stream_is_independent_of_chunk_size(monkeypatch):
    expected = gt.simulate_events(500, 50)
    monkeypatch.setattr(mapped_arrays, "CHUNK_ROWS", 64)
    assert gt.simulate_events(500, 50).equals(expected)


def test_stream_has_hubs_repeats_triangles_and_new_nodes():
    activity = STREAM["src"].value_counts()
    assert activity[: len(activity) // 100].sum() > 0.1 * len(STREAM)
    assert 0.25 < STREAM.duplicated(["src", "dst"]).mean() < 0.6
    first_seen = STREAM.reset_index().melt("index", ["src", "dst"]).groupby("value")["index"].min()
    assert (first_seen > len(STREAM) / 2).mean() > 0.3

    def compute_closure_rate(stream):
        """The fraction of new pairs whose destination was the last one of a source's neighbor."""
        partners, last, closed = {}, {}, []
        for src, dst in zip(stream["src"], stream["dst"], strict=True):
            if dst not in (neighbors := partners.setdefault(src, set())):
                closed.append(any(last.get(other) == dst for other in neighbors))
            neighbors.add(dst)
            last[src] = dst
        return np.mean(closed)

    early = STREAM[:20_000]
    shuffled_dst = early["dst"].groupby(early.index // 200).transform(np.random.default_rng(0).permutation)
    assert compute_closure_rate(early) > compute_closure_rate(early.assign(dst=shuffled_dst))


def test_count_table_size_estimate_is_accurate():
    stream = STREAM.assign(type=STREAM["type"].cat.codes)
    keys = [["src", "dst"], ["src"], ["dst"]]
    expected = sum(len(stream.drop_duplicates(key + extra_key)) for key in keys for extra_key in ([], ["type"]))
    expected += stream["src"].nunique() + stream["dst"].nunique()  # Counters of new neighbors.
    assert estimate_count_keys(*(stream[name].to_numpy() for name in ("src", "dst", "type"))) == pytest.approx(
        expected, rel=0.03
    )
