"""The samples of the network: a window of a graph, with some labels as inputs and others as targets."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple, Self

import numpy as np
import torch
from jaxtyping import Float, Int
from torch import Tensor

from graphtide.nodes.classification.encoding import ClassificationEncoding
from graphtide.nodes.classification.inputs import GraphInputs
from graphtide.nodes.classification.propagation import UNLABELED
from graphtide.nodes.classification.splitting import Fold
from graphtide.nodes.models.idgnn.adjacency import Graphs
from graphtide.nodes.models.idgnn.network import Batch, NodeNetwork
from graphtide.nodes.settings import ClassSettings
from graphtide.nodes.training import iterate_batch_indices
from graphtide.runtime.jit import FloatArray, IntArray


class MaskedLabelSample(NamedTuple):
    graph_index: int
    input_labels: Int[Tensor, " nodes"]
    target_labels: Int[Tensor, " nodes"]
    logit_terms: Float[Tensor, "nodes classes terms"]
    """The ensemble's logits, or in formats 1 and 2 those of each label propagation variant."""


@dataclass(frozen=True)
class ClassificationDataset:
    encoding: ClassificationEncoding
    direct_path: bool
    features: Float[Tensor, "graphs positions nodes features"]
    components: Float[Tensor, "graphs nodes components"]
    graphs: Graphs
    samples: Sequence[MaskedLabelSample] = ()

    @classmethod
    def from_inputs(
        cls, inputs: GraphInputs, components: FloatArray, encoding: ClassificationEncoding, settings: ClassSettings
    ) -> Self:
        features = torch.from_numpy(inputs.window_features)
        static = torch.tensor(components[:, : encoding.component_count]).unflatten(0, (len(features), -1))
        adjacency = Graphs.of(inputs.window_edges, inputs.node_count, settings.normalization)
        return cls(encoding, settings.direct_path, features, static, adjacency)

    def with_folds(self, folds: Sequence[Fold], logits: Sequence[FloatArray]) -> Self:
        """Make a sample of each fold and each graph that has targets in it. `logits` has the terms of each fold."""
        samples = []
        for fold, terms in zip(folds, logits, strict=True):
            arrays = (
                torch.from_numpy(array).unflatten(0, (len(self.features), -1))
                for array in (*fold, np.atleast_3d(terms))
            )
            samples += [MaskedLabelSample(index, *parts) for index, parts in enumerate(zip(*arrays, strict=True))]
        if len(self.features) > 1:
            samples = [sample for sample in samples if (sample.target_labels != UNLABELED).any()]
        return replace(self, samples=samples)

    def __len__(self) -> int:
        return len(self.samples)

    @property
    def node_count(self) -> int:
        return self.graphs.node_count

    def build_batch(self, indices: IntArray) -> Batch:
        graph_list, *columns = zip(*(self.samples[index] for index in indices), strict=True)
        input_labels, targets, logit_terms = map(torch.stack, columns)
        encoding, graph_indices = self.encoding, torch.tensor(graph_list)
        features, components = self.features[graph_indices], self.components[graph_indices]
        one_hot = (input_labels[..., None] == torch.arange(len(encoding.classes))).float() * encoding.label_inputs
        if encoding.has_ensemble and self.direct_path:
            # Label reuse (Wang et al. 2021): a node without an input label gets the ensemble's probabilities.
            is_labeled = one_hot.sum(-1, keepdim=True)
            probabilities = one_hot + (1 - is_labeled) * logit_terms[..., 0].softmax(-1)
            static = torch.cat((probabilities, is_labeled, components), -1)
            skip_features = torch.cat((features.mean(1), static), -1)
        else:
            static = torch.cat((one_hot, components), -1) if encoding.label_inputs else components
            skip_features = features.mean(1) if self.direct_path else features[:, 0, :, :0]
        adjacency = self.graphs.windows(graph_indices[:, None] * encoding.window + torch.arange(encoding.window))
        inputs = features, static, adjacency, skip_features, skip_features[:, :1, :0]
        return Batch(*inputs, targets.clamp(min=0), (targets != UNLABELED).float(), logit_terms)


def predict_network_logits(network: NodeNetwork, dataset: ClassificationDataset) -> FloatArray:
    """Return [rows, classes] for the dataset of one fold. The rows of a graph without a sample are 0."""
    logits = torch.zeros(len(dataset.features), dataset.node_count, len(dataset.encoding.classes))
    for indices in iterate_batch_indices(dataset):
        logits[[dataset.samples[index].graph_index for index in indices]] = network.predict(
            dataset.build_batch(indices)
        )
    return logits.flatten(0, 1).numpy()
