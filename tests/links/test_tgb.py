"""Tests against py-tgb's own classes, on small files in its layout. Nothing is downloaded."""

import pickle
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from tgb.linkproppred import dataset as tgb
from tgb.linkproppred.evaluate import Evaluator

import graphtide as gt
from graphtide.links.evaluation.metrics import Scores, compute_ranks

from simulated import simulate_messages

FAST_SETTINGS = {"epochs": 1, "horizon": 0, "threads": 1}


@pytest.fixture
def make_dataset(tmp_path, monkeypatch):
    monkeypatch.setattr(tgb, "PROJ_DIR", f"{tmp_path}/")

    def write_dataset(name):
        log = simulate_messages(300)
        log = log.assign(src=log["src"].str[1:].astype(int), dst=log["dst"].str[1:].astype(int))
        directory = tmp_path / "datasets" / name.replace("-", "_")
        directory.mkdir(parents=True)
        if name.startswith("thgl"):
            log = log.assign(type=(log["type"] == "call") * 1)[["time", "src", "dst", "type"]]
            nodes = np.union1d(log["src"], log["dst"])
            pd.DataFrame({"node": nodes, "type": nodes % 2}).to_csv(directory / f"{name}_nodetype.csv", index=False)
        else:
            log = log.assign(label=0, feature=log["price"].fillna(0))[["src", "dst", "time", "label", "feature"]]
        log.to_csv(directory / f"{name}_edgelist.csv", index=False)
        dataset = tgb.LinkPropPredDataset(name, download=False)
        for part in ("val", "test"):
            Path(dataset.meta_dict[f"{part}_ns"]).write_bytes(pickle.dumps(sample_negatives(dataset, part)))
        return dataset

    return write_dataset


def iterate_events(dataset, part):
    data, mask = dataset.full_data, getattr(dataset, f"{part}_mask")
    event_types = data.get("edge_type", mask)[mask]
    return zip(data["sources"][mask], data["destinations"][mask], data["timestamps"][mask], event_types, strict=True)


def get_negatives_key(dataset, src, dst, time, event_type):
    return (time, src, event_type) if dataset.name.startswith("thgl") else (src, dst, time)


def sample_negatives(dataset, part):
    rng, nodes = np.random.default_rng(0), np.unique(dataset.full_data["destinations"])
    return {
        get_negatives_key(dataset, *event): rng.choice(nodes[nodes != event[1]], rng.integers(12, 20), replace=False)
        for event in iterate_events(dataset, part)
    }


@pytest.mark.parametrize("distinct_scores", [1, 3, 1000])
def test_ranks_match_the_tgb_evaluator_including_ties(distinct_scores):
    rng = np.random.default_rng(distinct_scores)
    values, sizes = rng.integers(distinct_scores, size=(200, 31)).astype(np.float32), rng.integers(2, 32, 200)
    ranks, evaluator = compute_ranks(Scores(values, np.arange(31) < sizes[:, None])), Evaluator("tgbl-wiki")
    expected = [
        evaluator.eval({"y_pred_pos": row[:1], "y_pred_neg": row[1:size], "eval_metric": ["mrr"]})
        for row, size in zip(values, sizes, strict=True)
    ]
    assert (1 / ranks).tolist() == pytest.approx([metrics["mrr"] for metrics in expected], rel=1e-6)
    assert (ranks <= 10).tolist() == [metrics["hits@10"] for metrics in expected]


def test_dataset_keeps_its_ids_and_types(make_dataset):
    dataset = make_dataset("thgl-software")
    events, data = gt.read_events(dataset), dataset.full_data
    assert events.nodes[events.dst].tolist() == [(f"{dataset.node_type[n]:.0f}", str(n)) for n in data["destinations"]]
    assert [int(events.types[code]) for code in events.type] == data["edge_type"].tolist()
    assert events.time.tolist() == data["timestamps"].tolist()


@pytest.mark.parametrize(
    ("name", "protocol"), [("tgbl-uci", "streaming"), ("thgl-software", "streaming"), ("tgbl-uci", "batched")]
)
def test_result_equals_a_backtest_with_weights_from_the_training_events(make_dataset, monkeypatch, name, protocol):
    monkeypatch.setattr("graphtide.links.tgb.EVENTS_PER_BATCH", 7)  # Batch boundaries then fall among tied timestamps.
    dataset = make_dataset(name)
    report = gt.evaluate_tgb(dataset, protocol, **FAST_SETTINGS)
    assert (report.validation.events, report.test.events) == (dataset.val_mask.sum(), dataset.test_mask.sum())
    assert f"{report.test.mrr:.4f}" in str(report)
    assert f"{protocol} protocol" in str(report)

    # This model is fitted without the test events. Its own test partition is the last validation timestamp.
    events, time = gt.read_events(dataset), dataset.full_data["timestamps"]
    validation_times, test_start = time[dataset.val_mask], int((~dataset.test_mask).sum())
    model = gt.LinkPredictor(
        validation_from=validation_times[0], test_from=validation_times[-1], refit=False, **FAST_SETTINGS
    )
    model.fit(events[:test_start])
    negatives = sample_negatives(dataset, "test")
    rows = [
        (index, src, candidate, time, event_type)
        for index, (src, dst, time, event_type) in enumerate(iterate_events(dataset, "test"))
        for candidate in (dst, *negatives[get_negatives_key(dataset, src, dst, time, event_type)])
    ]
    pairs = pd.DataFrame(rows, columns=["event", "src", "dst", "time", "type"])
    if dataset.node_type is not None:
        pairs = pairs.assign(src_type=dataset.node_type[pairs["src"]], dst_type=dataset.node_type[pairs["dst"]])
    scored_batches = []
    for _, batch in pairs.groupby(pairs["event"] // 7):
        stop = np.searchsorted(time, batch["time"].min()) if protocol == "batched" else len(time)
        scored_batches.append(model.score(batch, events=events[test_start:stop] if stop > test_start else None))
    scores = pd.concat(scored_batches).groupby("event")["score"]
    rank = scores.apply(lambda candidates: candidates.rank(ascending=False).iloc[0])
    assert (report.test.mrr, report.test.hits_at_10) == pytest.approx(((1 / rank).mean(), (rank <= 10).mean()))


def test_protocol_violations_are_rejected(make_dataset):
    dataset = make_dataset("tgbl-uci")
    with pytest.raises(gt.InputError, match="refit"):
        gt.evaluate_tgb(dataset, refit=True)
    with pytest.raises(gt.InputError, match=r"protocol.*'batch'"):
        gt.evaluate_tgb(dataset, "batch")
    with pytest.raises(gt.InputError, match="tgbl or thgl"):
        gt.evaluate_tgb(simulate_messages())
    dataset.train_mask[-1], dataset.test_mask[-1] = True, False
    with pytest.raises(gt.InputError, match="three"):
        gt.evaluate_tgb(dataset)
