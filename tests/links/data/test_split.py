import numpy as np
import pytest

import graphtide as gt
from graphtide.links.data.split import split_events

from simulated import build_event_table, simulate_messages


def compute_split_times(times, **settings):
    events = gt.read_events(
        build_event_table(*((f"a{row % 5}", f"b{row % 7}", time) for row, time in enumerate(times)))
    )
    return split_events(events, gt.LinkSettings(**settings))[2:4]


def test_default_split_is_70_15_15():
    assert compute_split_times(range(100)) == (70, 85)


def test_one_given_boundary_determines_the_other():
    assert compute_split_times(range(100), validation_from=50) == (50, 75)
    assert compute_split_times(range(100), test_from=51) == (42, 51)


def test_every_partition_has_events_when_one_timestamp_dominates():
    assert compute_split_times([0, 1, *[2] * 95, 3]) == (2, 3)
    assert compute_split_times([*[0] * 95, 1, 2, 3]) == (2, 3)


@pytest.mark.parametrize(
    ("times", "settings", "message"),
    [
        (range(19), {}, "19 events"),
        ([1, 2, 3] * 10, {}, "3 distinct"),
        (range(100), {"validation_from": 80, "test_from": 60}, "0 to 99"),
        (range(100), {"test_from": 100}, "0 to 99"),
        (range(100), {"validation_from": 99}, "0 to 99"),
        (range(100), {"validation_from": 1}, "0 to 99"),
        (range(0, 1000, 10), {"validation_from": 501, "test_from": 505}, "between"),
        (range(100), {"test_from": "soon"}, "soon"),
    ],
)
def test_invalid_split_is_rejected(times, settings, message):
    with pytest.raises(gt.InputError, match=message):
        compute_split_times(times, **settings)


def test_inductive_protocol_hides_a_tenth_of_the_nodes_and_evaluates_their_events():
    frame = simulate_messages(1000, node_count=40)
    events = gt.read_events(frame)
    split = split_events(events, gt.LinkSettings(inductive=True))
    hidden = events.nodes[split.is_held_out_node].get_level_values("id")
    has_held_out_endpoint = frame["src"].isin(hidden) | frame["dst"].isin(hidden)
    report = gt.LinkPredictor(inductive=True, epochs=1).fit(events).report

    assert len(hidden) == 4
    assert report.epochs[0].train_examples == np.sum(~has_held_out_endpoint & (frame["time"] < split.validation_time))
    assert report.test.events == np.sum(has_held_out_endpoint & (frame["time"] >= split.test_time))
    assert list(report.test.by_nodes) == ["new"]
