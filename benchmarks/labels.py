"""Measure label models beside LightGBM on counts and recency, their latency, and anomaly scores."""

import argparse
import http.client
import tempfile
from contextlib import closing
from pathlib import Path

import numpy as np
import pandas as pd
from harness.anomaly_injection import ANOMALY_KINDS, add_amounts, inject_anomalies
from harness.command_runner import GRAPHTIDE_COMMAND, run_command
from harness.data_files import require_data_file
from harness.event_streams import STREAM_READERS, read_stream
from harness.output import print_table
from harness.peer_process import call_peer
from harness.source_activity import summarize_sources
from harness.timing import time_call
from server import post_request, run_server
from sklearn.metrics import average_precision_score, roc_auc_score
from threadpoolctl import threadpool_limits

import graphtide as gt

EVENT_TASKS = ["bitcoin-alpha", "nycflights13"]
ACTIVITY_TASKS = ["uci", "deskdrop", "retail", "mathoverflow"]


def read_table(name: str, file_name: str = "events.csv.gz") -> pd.DataFrame:
    return pd.read_csv(require_data_file(f"tables/{name}", file_name), dtype={"src": str, "dst": str})


def split_by_quantile(events: pd.DataFrame, quantile: float = 0.85) -> tuple[pd.DataFrame, pd.DataFrame]:
    is_history = events["time"] <= events["time"].quantile(quantile)
    return events[is_history], events[~is_history]


def measure_task(name: str, threads: int) -> list:
    """Time `graphtide train labels`, and the peer's process that trains and predicts. Both start from CSV files."""
    with tempfile.TemporaryDirectory() as directory:
        history_path, later_path = (str(Path(directory, f"{part}.csv")) for part in ("history", "later"))
        if name in EVENT_TASKS:
            history, later = split_by_quantile(read_table(name))
            later.drop(columns="label").to_csv(later_path, index=False)
            labels, options = later["label"], ["--label", "label"]
            peer_function, arguments = "predict_events", {"later_path": later_path}
        else:
            events = read_stream(name).astype({"src": str, "dst": str})
            first_time, span = events["time"].min(), np.ptp(events["time"])
            history, horizon = events[events["time"] <= first_time + int(0.8 * span)], int(0.05 * span)
            labels, options = summarize_sources(events, history["time"].max(), horizon)[1], [f"--activity={horizon}"]
            peer_function, arguments = "predict_activity", {"horizon": horizon}
        history.to_csv(history_path, index=False)
        command = [*GRAPHTIDE_COMMAND, "train", "labels", history_path, *options, f"--threads={threads}", "-o", "model"]
        seconds = run_command(command, directory).seconds
        arguments |= {"history_path": history_path, "thread_count": threads}
        peer_seconds, baseline = time_call(call_peer, f"lightgbm_labels:{peer_function}", arguments)
        model = gt.load(Path(directory, "model"), threads=threads)
        if name in EVENT_TASKS:
            predictions = model.predict(later_path)["prediction"]
        else:
            predictions = model.predict().set_index("node")["prediction"][labels.index]
    metrics = [
        metric(labels, rows) for metric in (roc_auc_score, average_precision_score) for rows in (predictions, baseline)
    ]
    times = seconds, peer_seconds, seconds / peer_seconds
    return [name, len(labels), *metrics, labels.mean(), predictions.mean(), *times]


def report_accuracy(names: list[str], threads: int) -> None:
    gt.LabelPredictor(activity="7d", epochs=1, trees=1).fit(read_stream("uci")[:20_000])  # Compiles the kernels.
    header = ["task", "labels", "AUROC", "LightGBM", "AP", "LightGBM", "rate", "predicted", "seconds", "LightGBM"]
    print_table([*header, "ratio"], (measure_task(name, threads) for name in names or EVENT_TASKS + ACTIVITY_TASKS))


def report_rel_f1(_: list[str], threads: int) -> None:
    """As in RelBench, no event or label after 2010-01-01 is visible. Each driver has one prediction, as of then."""
    events, labels = read_table("rel-f1"), read_table("rel-f1", "labels.csv.gz")
    history, test = events[events["time"] <= pd.Timestamp("2010-01-01").timestamp()], labels[labels["split"] == "test"]
    model = gt.LabelPredictor(label_delay="30d", threads=threads)
    model.fit(history, labels[labels["split"] != "test"], categorical=["status_id"], src_type="driver", dst_type="team")
    frozen = model.predict(nodes=test["node"])["prediction"]
    live = pd.Series(np.nan, test.index)
    for time, rows in test.groupby("time"):
        model.observe(events[events["time"].between(history["time"].max(), time - 1)])
        live[rows.index] = model.predict(nodes=rows["node"], at=time)["prediction"].to_numpy()
        model.observe(labels=rows)
    rows = [("none", roc_auc_score(test["label"], frozen)), ("all earlier ones", roc_auc_score(test["label"], live))]
    print_table(["events and labels after 2010-01-01", "AUROC"], rows)


def report_anomalies(names: list[str], threads: int) -> None:
    rows = []
    for name in names or ["uci", "deskdrop"]:
        rng = np.random.default_rng(0)
        history, later = split_by_quantile(add_amounts(read_stream(name).astype({"src": str, "dst": str}), rng))
        model = gt.LinkPredictor(model="mlp", epochs=2, horizon=0, threads=threads).fit(
            gt.read_events(history, features=["amount"])
        )
        scored = gt.score_anomalies(model, inject_anomalies(history, later, rng))
        subsets = (scored[scored["kind"].isin(["", kind])] for kind in ANOMALY_KINDS)
        rows.append([name, *(roc_auc_score(subset["kind"] != "", subset["score"]) for subset in subsets)])
    print_table(["AUROC", *ANOMALY_KINDS], rows)


def report_latency(names: list[str], threads: int) -> None:
    """One client predicts each later event over HTTP on loopback, and then observes it."""
    rows = []
    for name in names or EVENT_TASKS:
        history, later = split_by_quantile(read_table(name))
        events = later.drop(columns="label")[:1000].astype(object)
        with tempfile.TemporaryDirectory() as directory:
            gt.LabelPredictor(label="label", threads=threads).fit(history).save(directory)
            with (
                run_server(Path(directory), threads) as address,
                closing(http.client.HTTPConnection(address)) as connection,
            ):
                milliseconds = {"predict": [], "observe": []}
                for event in events.where(events.notna(), None).to_dict("records"):
                    for route, times in milliseconds.items():
                        seconds, (status, content) = time_call(post_request, connection, route, {"events": [event]})
                        assert status == 200, content
                        times.append(1000 * seconds)
        rows += [(name, route, *np.percentile(times, [50, 99]).tolist()) for route, times in milliseconds.items()]
    print_table(["task", "route", "median ms", "p99 ms"], rows)


def main() -> None:
    reports = {
        "accuracy": report_accuracy,
        "rel-f1": report_rel_f1,
        "anomalies": report_anomalies,
        "latency": report_latency,
    }
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("report", choices=reports)
    parser.add_argument("names", nargs="*", choices=[*EVENT_TASKS, *STREAM_READERS], metavar="task")
    parser.add_argument("--threads", type=int, default=2)
    arguments = parser.parse_args()
    with threadpool_limits(arguments.threads):
        reports[arguments.report](arguments.names, arguments.threads)


if __name__ == "__main__":
    main()
