"""A fitted classifier, and its forward pass."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy.special import softmax

from graphtide.data.snapshots import Snapshots
from graphtide.nodes.classification.dataset import ClassificationDataset, predict_network_logits
from graphtide.nodes.classification.encoding import ClassificationEncoding
from graphtide.nodes.classification.ensemble import Ensemble, StackingWeights, sum_logits
from graphtide.nodes.classification.inputs import GraphInputs
from graphtide.nodes.classification.members.learners import LearnerInputs
from graphtide.nodes.classification.propagation import Logits, compute_homophily_logits, to_one_hot
from graphtide.nodes.classification.report import ClassificationReport
from graphtide.nodes.classification.splitting import Fold
from graphtide.nodes.models.idgnn.network import NodeNetwork
from graphtide.nodes.settings import ClassSettings
from graphtide.runtime.jit import FloatArray, IntArray


class Prediction(NamedTuple):
    logits: FloatArray  # [rows, classes]
    predictor_logits: Logits

    @property
    def probabilities(self) -> FloatArray:
        probabilities: FloatArray = softmax(self.logits.astype(np.float64), 1)
        return probabilities


class ClassificationModel(NamedTuple):
    encoding: ClassificationEncoding
    network: NodeNetwork
    report: ClassificationReport
    ensemble: Ensemble | None  # None in formats 1 and 2
    snapshots: Snapshots  # the training graph, or the last of several
    labels: pd.Series[str]  # indexed by node type and id; empty after training on several graphs
    update_fingerprints: tuple[str, ...] = ()  # to detect a repeated update if `labels` is empty

    def predict(self, inputs: GraphInputs, labels: IntArray, settings: ClassSettings) -> Prediction:
        """Predict every node of one graph from the input `labels`."""
        dataset, predictor_logits = self._build_sample(inputs, Fold(labels, labels), settings)
        logits = predict_network_logits(self.network, dataset)
        if self.ensemble is not None:
            logits = blend_logits(dataset.samples[0].logit_terms[..., 0].numpy(), logits, self.ensemble.weights)
        return Prediction(logits, predictor_logits)

    def build_samples(self, inputs: GraphInputs, folds: list[Fold], settings: ClassSettings) -> ClassificationDataset:
        """Return the network's samples of one graph, without refitting the ensemble."""
        datasets = [self._build_sample(inputs, fold, settings)[0] for fold in folds]
        return replace(datasets[0], samples=[dataset.samples[0] for dataset in datasets])

    def _build_sample(
        self, inputs: GraphInputs, fold: Fold, settings: ClassSettings
    ) -> tuple[ClassificationDataset, Logits]:
        """Return the network's sample of one graph, and the logits of the ensemble's predictors."""
        encoding, ensemble = self.encoding, self.ensemble
        if ensemble is None:
            logits = compute_homophily_logits(inputs.adjacency, to_one_hot(fold.inputs, len(encoding.classes)))
            components, terms = inputs.structure[:, :0], np.stack(list(logits.values()), -1)
        else:
            learner_inputs = LearnerInputs.from_graph(inputs, ensemble.projection, encoding.is_directed)
            logits = ensemble.compute_predictor_logits(inputs, learner_inputs, fold.inputs, encoding)
            components, terms = learner_inputs.components, sum_logits(logits, ensemble.weights.second_stage)
        dataset = ClassificationDataset.from_inputs(inputs, components, encoding, settings)
        return dataset.with_folds([fold], [terms]), logits


def blend_logits(ensemble_logits: FloatArray, network_logits: FloatArray, weights: StackingWeights) -> FloatArray:
    return weights.ensemble * ensemble_logits + weights.network * network_logits
