"""The predictors that are trained on labeled nodes: logistic regressions and random forests."""

from collections.abc import Mapping
from typing import NamedTuple, Self

import numpy as np
from scipy.sparse import csr_array
lazy from sklearn.utils.extmath import randomized_svd

from graphtide.nodes.classification.inputs import GraphInputs
from graphtide.nodes.classification.members.forest import Forest, fit_forest
from graphtide.nodes.classification.members.linear import LinearModel, Matrix, Regularization, fit_logistic_regression
from graphtide.nodes.classification.propagation import UNLABELED, Logits, to_logits
from graphtide.runtime.jit import FloatArray, IntArray

_COMPONENT_RANGE, _MAX_PROJECTED_VALUES = (32, 256), 2**25
_STRUCTURE_SCALE = 0.3  # relative to a standardized feature, so that the L2 penalty prefers the features
_DIFFUSION_STEPS, _DIFFUSION_DAMPING = 8, 0.8
_MAX_AGGREGATED_COLUMNS = 32  # for the forest


class Projection(NamedTuple):
    """Truncated SVD of the features. Its result is narrow enough to be aggregated over neighbors as a dense matrix."""

    components: FloatArray  # [features, components]
    center: FloatArray
    scale: FloatArray  # the standard deviation of each component

    @classmethod
    def fit(cls, features: csr_array, seed: int) -> Self:
        count = min(*features.shape, int(np.clip(_MAX_PROJECTED_VALUES // features.shape[0], *_COMPONENT_RANGE)))
        if features.shape[1] <= _MAX_AGGREGATED_COLUMNS:
            components = np.eye(features.shape[1], dtype=np.float32)
        else:
            components = np.ascontiguousarray(randomized_svd(features, count, n_iter=2, random_state=seed % 2**32)[2].T)
        projected = features @ components
        return cls(components, projected.mean(0), projected.std(0))

    def transform(self, features: csr_array) -> FloatArray:
        projected: FloatArray = features @ self.components - self.center
        return projected


class LearnerInputs(NamedTuple):
    linear: dict[str, Matrix]
    """The input of each logistic regression."""
    forests: dict[str, Matrix]
    """The input of each forest. That of the features alone does not suffer from an uninformative graph."""
    components: FloatArray
    """The projected features, scaled for the network."""

    @classmethod
    def from_graph(cls, inputs: GraphInputs, projection: Projection, is_directed: bool) -> Self:
        projected, transition = projection.transform(inputs.features), inputs.adjacency.sqrt_transition
        own = np.hstack([_STRUCTURE_SCALE * inputs.structure, projected], dtype=np.float32)
        hops = [own, one_hop := transition @ own, transition @ one_hop]
        narrow = own[:, : inputs.structure.shape[1] + _MAX_AGGREGATED_COLUMNS]
        aggregated = [narrow, one_hop[:, : narrow.shape[1]]]
        if is_directed:
            incoming, outgoing = (matrix @ narrow for matrix in inputs.adjacency.directed_transitions)
            hops.append((incoming - outgoing) / 2)
            aggregated += [incoming, outgoing] * (projected.shape[1] <= _MAX_AGGREGATED_COLUMNS)
        # SIGN is from Frasca et al. (2020), and the diffusion is personalized PageRank as in APPNP.
        linear: dict[str, Matrix] = {"sign": np.hstack(hops)}
        forests: dict[str, Matrix] = {"graph_forest": np.hstack(aggregated)}
        if inputs.features.shape[1]:
            diffused = projected
            for _ in range(_DIFFUSION_STEPS):
                diffused = _DIFFUSION_DAMPING * (transition @ diffused) + (1 - _DIFFUSION_DAMPING) * projected
            linear |= {"logistic_regression": inputs.features, "diffusion": diffused}
            forests["feature_forest"] = inputs.features
        components = (projected / projection.scale.max(initial=1e-6)).clip(-10, 10)
        return cls(linear, forests, components)


class Learners(NamedTuple):
    log_prior: FloatArray
    linear: dict[str, LinearModel]
    forests: dict[str, Forest]

    @classmethod
    def fit(
        cls,
        inputs: LearnerInputs,
        labels: IntArray,
        class_count: int,
        regularization: Mapping[str, Regularization],
        tree_count: int,
        seed: int,
    ) -> Self:
        labels = labels[rows := np.flatnonzero(labels != UNLABELED)]
        linear = {
            name: fit_logistic_regression(features[rows], labels, class_count, regularization[name])
            for name, features in inputs.linear.items()
        }
        forests = {
            name: fit_forest(features[rows], labels, tree_count, seed)
            for name, features in inputs.forests.items()
            if tree_count
        }
        counts = np.bincount(labels, minlength=class_count) + 1
        return cls(np.log(counts / counts.sum()).astype(np.float32), linear, forests)

    def compute_logits(self, inputs: LearnerInputs) -> Logits:
        """All but "prior" are relative to the class prior, so that a weighted sum does not count it repeatedly."""
        logits = {name: model.compute_logits(inputs.linear[name]) for name, model in self.linear.items()}
        logits = {name: values - self.log_prior for name, values in logits.items()}
        for name, forest in self.forests.items():
            probabilities = forest.predict_probabilities(inputs.forests[name], len(self.log_prior))
            logits[name] = to_logits(probabilities) - to_logits(np.exp(self.log_prior))
        return logits | {"prior": np.broadcast_to(self.log_prior, (len(inputs.components), len(self.log_prior)))}
