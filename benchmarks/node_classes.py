"""Evaluate the node classifier against baselines, on real graphs and on simulated ones."""

import argparse
import sys
import tempfile
from dataclasses import replace
from functools import partial
from pathlib import Path

import pandas as pd
from harness.class_baselines import compute_baseline_accuracies
from harness.command_runner import GRAPHTIDE_COMMAND, run_command
from harness.labeled_graphs import LabeledGraph, read_pubmed, read_school, simulate_graph
from harness.output import print_table
from harness.timing import time_call

import graphtide as gt

# Each task's graph, and the fractions of its nodes that have a label.
TABLES = {
    "real": {
        "PubMed": (read_pubmed, (0.003, 0.05, 0.6)),
        "PubMed without features": (partial(read_pubmed, with_features=False), (0.05,)),
        "Primary school": (read_school, (0.2,)),
    },
    "simulated": {
        "words, homophily": (partial(simulate_graph, "words", "homophily", out_degree=2), (0.02, 0.5)),
        "words, cycle": (partial(simulate_graph, "words", "cycle", out_degree=2), (0.02, 0.5)),
        "words, random edges": (partial(simulate_graph, "words", "random"), (0.02, 0.5)),
        "table, homophily": (partial(simulate_graph, "table", "homophily", signal=0.4), (0.02, 0.5)),
        "table, random edges": (partial(simulate_graph, "table", "random"), (0.1, 0.5)),
        "noise, homophily": (partial(simulate_graph, "noise", "homophily"), (0.02, 0.5)),
        "no features, cycle": (partial(simulate_graph, None, "cycle"), (0.02, 0.5)),
        "no features, drift": (partial(simulate_graph, None, "drift"), (0.5,)),
    },
}


def split_labels(labels: pd.Series, fraction: float, seed: int) -> tuple[pd.Series, pd.Series]:
    train_labels = labels.sample(frac=fraction, random_state=seed)
    return train_labels, labels.drop(train_labels.index)


def fit_classifier(graph: LabeledGraph, labels: pd.Series, **settings) -> gt.NodeClassifier:
    snapshots = gt.read_snapshots(edges=graph.edges, every=graph.every, node_table=graph.features)
    return gt.NodeClassifier(**settings).fit(snapshots, labels)


def compute_accuracy(model: gt.NodeClassifier, labels: pd.Series) -> float:
    """Unlike `evaluate`, this counts a class without training labels as an error."""
    predictions = model.predict().set_index("node")["label"][labels.index.astype(str)]
    return float((predictions.to_numpy() == labels.astype(str).to_numpy()).mean())


def evaluate_task(graph: LabeledGraph, fraction: float, seed: int, thread_count: int) -> dict[str, float]:
    train_labels, test_labels = split_labels(graph.labels, fraction, seed)
    seconds, model = time_call(fit_classifier, graph, train_labels, seed=seed, threads=thread_count)
    accuracy, network_weight = compute_accuracy(model, test_labels), model.report.network_weight
    calibration_error = model.evaluate(test_labels[test_labels.isin(train_labels)]).model.calibration_error
    # The ablation needs no second fit: the ensemble does not depend on the network.
    weights = model._model.ensemble.weights
    ensemble = replace(model._model.ensemble, weights=weights.model_copy(update={"ensemble": 1, "network": 0}))
    model._fitted = model._model._replace(ensemble=ensemble)
    return {
        "graphtide": accuracy,
        "without IDGNN": compute_accuracy(model, test_labels),
        **compute_baseline_accuracies(graph, train_labels, test_labels),
        "IDGNN weight": network_weight,
        "calibration error": calibration_error,
        "fit seconds": seconds,
    }


def print_time_table(thread_count: int) -> None:
    """Time `graphtide train nodes` and a script that fits SIGN, on the same CSV files of PubMed."""
    fit_classifier(school := read_school(), school.labels, epochs=1)  # Compiles the kernels.
    graph, rows, peer_script = read_pubmed(), [], str(Path(__file__).resolve().parent / "peers" / "sign.py")
    command = "train nodes --edges edges.csv --node-table nodes.csv --labels labels.csv --every 1 --undirected -o model"
    commands = [*GRAPHTIDE_COMMAND, *command.split(), f"--threads={thread_count}"], [sys.executable, peer_script]
    with tempfile.TemporaryDirectory() as directory:
        graph.edges.to_csv(Path(directory, "edges.csv"), index=False)
        graph.features.to_csv(Path(directory, "nodes.csv"))
        for fraction in (0.05, 0.6):
            split_labels(graph.labels, fraction, 0)[0].to_csv(Path(directory, "labels.csv"))
            seconds, peer_seconds = (run_command(arguments, directory).seconds for arguments in commands)
            rows.append((f"PubMed, {fraction:.0%}", seconds, peer_seconds, seconds / peer_seconds))
    print_table(["seconds", "graphtide", "SIGN", "ratio"], rows)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("tables", nargs="*", default=list(TABLES), choices=[*TABLES, "time"])
    parser.add_argument("--threads", type=int, default=2)
    parser.add_argument("--seeds", type=int, default=3, help="Each seed also draws other labeled nodes.")
    options = parser.parse_args()
    for table in options.tables:
        if table == "time":
            print_time_table(options.threads)
            continue
        means = {}
        for name, (read_graph, fractions) in TABLES[table].items():
            graph = read_graph()
            for fraction in fractions:
                results = [evaluate_task(graph, fraction, seed, options.threads) for seed in range(options.seeds)]
                means[f"{name}, {fraction:.1%}"] = pd.DataFrame(results).mean()
        frame = pd.DataFrame(means.values(), list(means))
        print_table(["accuracy", *frame], frame.astype(object).where(frame.notna(), None).itertuples())


if __name__ == "__main__":
    main()
