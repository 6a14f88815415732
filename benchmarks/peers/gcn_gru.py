"""The neural node peer: PyTorch Geometric's GCNConv on each snapshot, and a GRU across snapshots."""

from itertools import pairwise
from typing import NamedTuple

import numpy as np
import torch
from harness.timing import measure_windows_per_second
from torch import Tensor, nn
from torch.nn.functional import cross_entropy
from torch_geometric.nn import GCNConv
from torch_geometric.nn.conv.gcn_conv import gcn_norm

LEARNING_RATE = 0.01
CHAIN_WIDTH = 16
CHAIN_STEP_COUNT = 300


class Graph(NamedTuple):
    edge_index: Tensor
    edge_weight: Tensor


class GCNGRU(nn.Module):
    def __init__(self, feature_count: int, width: int, output_count: int) -> None:
        super().__init__()
        self.convolution = GCNConv(feature_count, width, normalize=False)
        self.cell = nn.GRUCell(width, width)
        self.head = nn.Sequential(nn.Linear(width, width), nn.ReLU(), nn.Linear(width, output_count))

    def forward(self, features: Tensor, graphs: list[Graph]) -> Tensor:
        """Map [windows, positions, nodes, features], with a batched graph per position, to [windows, nodes, out]."""
        state = None
        for snapshot, graph in zip(features.unbind(1), graphs, strict=True):
            state = self.cell(self.convolution(snapshot.flatten(0, 1), *graph).relu(), state)
        return self.head(state).unflatten(0, (len(features), -1))


def normalize_graphs(edges: tuple, node_count: int, device: str = "cpu") -> list[Graph]:
    """Return one graph per snapshot, or a single static one. `edges` is from `get_edge_arrays`."""
    src, dst, weight, offsets = edges
    edge_index = torch.tensor(np.stack((src, dst)), dtype=torch.long, device=device)
    edge_weight = torch.tensor(weight, dtype=torch.float32, device=device)
    return [
        Graph(*gcn_norm(edge_index[:, start:stop], edge_weight[start:stop], node_count))
        for start, stop in pairwise([0, len(src)] if offsets is None else offsets)
    ]


def batch_graphs(graphs: list[Graph], node_count: int) -> Graph:
    """Return the disjoint union of `graphs`, which is how PyTorch Geometric batches them."""
    if len(graphs) == 1:
        return graphs[0]
    edge_index = torch.cat([graph.edge_index + index * node_count for index, graph in enumerate(graphs)], 1)
    return Graph(edge_index, torch.cat([graph.edge_weight for graph in graphs]))


def measure_throughput(
    values: np.ndarray,
    edges: tuple,
    window: int,
    width: int,
    output_count: int,
    labels: np.ndarray | None,
    batch_size: int,
    thread_count: int,
    device: str,
) -> float:
    """Return training windows per second on `values`, of shape [snapshots, nodes, features].

    With `labels` the task is to classify the nodes from all snapshots. Without, it is to forecast the first
    `output_count` features. Graphs are normalized outside the timing, and a static graph is batched outside it too.
    """
    torch.set_num_threads(thread_count)
    snapshot_count, node_count, feature_count = values.shape
    features, graphs = torch.tensor(values, device=device), normalize_graphs(edges, node_count, device)
    static_graphs = [batch_graphs(graphs * batch_size, node_count)] * window if len(graphs) == 1 else None
    classes = None if labels is None else torch.tensor(labels, device=device)
    network = GCNGRU(feature_count, width, output_count).to(device)
    optimizer = torch.optim.Adam(network.parameters(), LEARNING_RATE, fused=True)

    def train_step(starts: np.ndarray) -> None:
        positions = starts[:, None] + np.arange(window)
        batched = static_graphs or [batch_graphs([graphs[t] for t in column], node_count) for column in positions.T]
        optimizer.zero_grad()
        outputs = network(features[positions], batched)
        if classes is None:
            loss = (outputs - features[starts + window, :, :output_count]).abs().mean()
        else:
            loss = cross_entropy(outputs[0], classes)
        loss.backward()
        optimizer.step()

    return measure_windows_per_second(train_step, max(1, snapshot_count - window), batch_size, device)


def classify_chains(
    train_values: np.ndarray, train_labels: np.ndarray, test_values: np.ndarray, edges: tuple
) -> np.ndarray:
    """Train full-batch on [samples, snapshots, nodes, features], and predict each test sample's last node."""
    torch.set_num_threads(1)
    torch.manual_seed(0)
    _, snapshot_count, node_count, feature_count = train_values.shape
    network, graphs = GCNGRU(feature_count, CHAIN_WIDTH, 2), normalize_graphs(edges, node_count)

    def compute_logits(values: np.ndarray) -> Tensor:
        graph = batch_graphs(graphs * len(values), node_count)
        return network(torch.tensor(values, dtype=torch.float32), [graph] * snapshot_count)[:, -1]

    optimizer = torch.optim.Adam(network.parameters(), LEARNING_RATE)
    for _ in range(CHAIN_STEP_COUNT):
        optimizer.zero_grad()
        cross_entropy(compute_logits(train_values), torch.tensor(train_labels)).backward()
        optimizer.step()
    return compute_logits(test_values).argmax(1).numpy()
