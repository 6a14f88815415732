"""The benchmarks' snapshot series: real ones from `$GRAPHTIDE_DATA/snapshots`, and simulated ones."""

import gzip
import json
from functools import partial

import numpy as np
import pandas as pd
from scipy.sparse import csr_array

import graphtide as gt
from harness.data_files import require_data_file

_require_file = partial(require_data_file, "snapshots")


def read_england_covid() -> gt.Snapshots:
    """Daily cases and mobility in 129 regions (Panagopoulos, Nikolentzos and Vazirgiannis 2021)."""
    raw = json.loads(gzip.decompress(_require_file("england_covid.json.gz").read_bytes()))
    days = [str(day) for day in range(raw["time_periods"])]
    pairs, weights = ([raw["edge_mapping"][key][day] for day in days] for key in ("edge_index", "edge_weight"))
    snapshot = np.repeat(np.arange(len(days)), list(map(len, weights)))
    return gt.Snapshots.from_arrays(raw["y"], *np.concatenate(pairs).T, np.concatenate(weights), snapshot)


def read_spain_covid() -> gt.Snapshots:
    """The same authors' daily cases in Spain, for the provinces and days that have mobility data."""
    cases = pd.read_csv(_require_file("spain_labels.csv")).rename(columns={"name": "node"})
    cases = cases.melt("node", var_name="time")
    trips = pd.read_csv(_require_file("spain_mobility.csv")).rename(columns={"date": "time", "count": "weight"})
    cases = cases[cases["time"].isin(trips["time"]) & cases["node"].isin(trips["src"])]
    return gt.read_snapshots(cases, trips[trips["src"].isin(cases["node"]) & trips["dst"].isin(cases["node"])])


def read_los_loop() -> gt.Snapshots:
    """Five-minute speeds at 207 sensors in Los Angeles, from 1 March 2012 (Zhao et al. 2019)."""
    speeds = pd.read_csv(_require_file("los_speed.csv.gz")).to_numpy()
    adjacency = np.loadtxt(_require_file("los_adj.csv"), delimiter=",")
    ids, (src, dst) = np.array([f"{node:03}" for node in range(len(adjacency))]), adjacency.nonzero()
    times = pd.date_range("2012-03-01", periods=len(speeds), freq="5min")
    readings = pd.DataFrame({"time": times.repeat(len(ids)), "node": np.tile(ids, len(times)), "value": speeds.ravel()})
    return gt.read_snapshots(readings, pd.DataFrame({"src": ids[src], "dst": ids[dst], "weight": adjacency[src, dst]}))


def read_undated_los_loop() -> gt.Snapshots:
    """The same speeds at the times 0, 1, 2 and so on, so that a model has no calendar."""
    dated = read_los_loop()
    return gt.Snapshots.from_arrays(dated.values, *dated.edges[:3])


def read_table_series(name: str) -> gt.Snapshots:
    """A series in `$GRAPHTIDE_DATA/tables/<name>`. Its times count steps from 0."""
    return gt.read_snapshots(
        *(require_data_file(f"tables/{name}", f"{table}.csv.gz") for table in ("readings", "edges"))
    )


def read_chickenpox() -> gt.Snapshots:
    """Standardized weekly cases in 20 Hungarian counties (Rozemberczki et al. 2021). The file has no dates."""
    raw = json.loads(_require_file("chickenpox.json").read_text())
    return gt.Snapshots.from_arrays(raw["FX"], *np.transpose(raw["edges"]))


def read_primary_school() -> tuple[pd.DataFrame, pd.Series]:
    """Contacts in a primary school (SocioPatterns, Stehlé et al. 2011), and each person's label, sorted by label."""
    columns = ["time", "src", "dst", "src_label", "dst_label"]
    contacts = pd.read_csv(_require_file("Primary_School.csv.gz"), sep="\t", names=columns)
    people = pd.concat(
        pd.DataFrame({"node": contacts[endpoint], "label": contacts[f"{endpoint}_label"]})
        for endpoint in ("src", "dst")
    )
    labels = people.drop_duplicates().sort_values(["label", "node"]).set_index("node")["label"]
    return contacts[["time", "src", "dst"]], labels


def simulate_pems04(snapshot_count: int = 16_992) -> gt.Snapshots:
    """PeMS04's shape: 307 sensors, 680 edges and 5 channels, with a daily sinusoid and graph-diffused noise."""
    rng, node_count = np.random.default_rng(0), 307
    roads = np.column_stack((np.arange(node_count - 1), np.arange(1, node_count)))
    roads = np.vstack((roads, rng.choice(node_count, (340 - len(roads), 2), replace=False)))
    src, dst = np.vstack((roads, roads[:, ::-1])).T
    normalized_adjacency = csr_array((1 / np.bincount(dst)[dst], (dst, src)))
    values = rng.normal(size=(snapshot_count, node_count, 5))
    for step in range(1, snapshot_count):
        values[step] += 0.4 * values[step - 1] + 0.5 * normalized_adjacency @ values[step - 1]
    values += 5 * np.sin(np.arange(snapshot_count) * 2 * np.pi / 288)[:, None, None] + 20
    return gt.Snapshots.from_arrays(values, src, dst)


def simulate_brain10() -> tuple[gt.Snapshots, dict[str, int]]:
    """Brain10's shape: 5,000 nodes in 10 classes, 20 noisy features, and 12 snapshots of 160,000 edges."""
    rng, node_count, class_count, snapshot_count, edge_count = np.random.default_rng(0), 5000, 10, 12, 160_000
    labels = np.arange(node_count) % class_count
    src, dst = rng.integers(node_count, size=(2, snapshot_count * edge_count))
    dst = np.where(rng.random(len(src)) < 0.1, dst - labels[dst] + labels[src], dst)
    values = rng.normal(size=(snapshot_count, node_count, 20)) + 0.1 * rng.normal(size=(class_count, 20))[labels]
    snapshots = gt.Snapshots.from_arrays(values, src, dst, snapshot=np.repeat(np.arange(snapshot_count), edge_count))
    return snapshots, {str(node): label for node, label in enumerate(labels)}


def simulate_chains(sample_count: int, hop_count: int, seed: int) -> tuple[list[gt.Snapshots], np.ndarray]:
    """Path graphs over 3 snapshots, and the label of each one's last node.

    Only the first node's features carry that label, `hop_count` hops away. Every reading has independent noise.
    """
    rng, sources = np.random.default_rng(seed), np.arange(hop_count)
    labels = rng.integers(2, size=sample_count)
    values = rng.normal(size=(sample_count, 3, hop_count + 1, 2)) * [0.1, 1]
    values[:, :, 0, 0] += 2 * labels[:, None] - 1
    return [gt.Snapshots.from_arrays(sample, sources, sources + 1) for sample in values], labels


def get_edge_arrays(snapshots: gt.Snapshots) -> tuple[np.ndarray | None, ...]:
    """Return (src, dst, weight, offsets) as a plain tuple, for `call_peer`.

    Snapshot t has the edges `offsets[t]:offsets[t + 1]`. `offsets` is None for a static graph.
    """
    return tuple(snapshots.edges)
