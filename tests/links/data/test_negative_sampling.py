import numpy as np
import pandas as pd
from hypothesis import given
from hypothesis import strategies as st

from graphtide.links.data.negative_sampling import NegativeSampler

from simulated import build_event_table, build_history


def sample_negative_ids(history, seed=0, **options):
    """The ids of each event's negatives."""
    candidates = NegativeSampler(history).sample_negatives(
        np.arange(history.log.size), np.random.default_rng(seed), **options
    )
    sampled, ids = candidates.pairs.dst.reshape(candidates.valid.shape), history.nodes.get_level_values("id")
    assert (sampled[:, 0] == history.log.dst).all()
    return [list(ids[row[valid]][1:]) for row, valid in zip(sampled, candidates.valid, strict=True)]


def test_true_event_is_never_sampled():
    history = build_history(build_event_table(("b", "z", 1), ("a", "x", 5), ("a", "y", 5)))
    assert all(sample_negative_ids(history, seed, count=3)[1:] == [["z"], ["z"]] for seed in range(10))


def test_slot_is_invalid_when_no_negative_exists():
    history = build_history(build_event_table(("a", "x", 1), ("a", "x", 5), ("a", "y", 5)))
    assert sample_negative_ids(history, count=1) == [["y"], [], []]


def test_sampling_is_uniform_over_destinations_not_events():
    history = build_history(
        build_event_table(*(("a", "x", time) for time in range(3000)), *(("b", item, 0) for item in "pqqqqqqr"))
    )
    counts = pd.Series([row[0] for row in sample_negative_ids(history, count=1)[-2999:]]).value_counts()
    assert sorted(counts.index) == ["p", "q", "r"]
    assert counts.between(900, 1100).all()


event_rows = st.tuples(
    st.sampled_from("abc"), st.sampled_from(["i1", "i2", "i3", "i4", "s1", "s2", "s3"]), st.integers(0, 6)
)


@given(st.lists(event_rows, max_size=30), st.integers(1, 4), st.integers(0, 2), st.booleans())
def test_negatives_are_distinct_non_events_of_the_destination_type(events, count, historical, fill):
    events, historical = [*events, ("a", "i1", 7), ("b", "s1", 8)], min(historical, count)
    frame = build_event_table(*events).assign(src_type="user", dst_type=lambda frame: frame["dst"].str[0])
    history = build_history(frame)
    ids, log = history.nodes.get_level_values("id"), history.log
    sampled = sample_negative_ids(history, count=count, historical_count=historical, fill_with_uniform=fill)
    for src, dst, now, row in zip(ids[log.src], ids[log.dst], log.time, sampled, strict=True):
        allowed = {v for _, v, _ in events if v[0] == dst[0] and (src, v, now) not in events}
        partners = allowed & {v for u, v, time in events if u == src and time < now}
        historical_count = min(historical, len(partners))
        assert len(set(row)) == len(row) == (min(count, len(allowed)) if fill else historical_count)
        assert set(row) <= allowed
        assert set(row[:historical_count]) <= partners
