"""Predictors that propagate labels or class probabilities over the graph. Each gives logits, [rows, classes]."""

import numpy as np
from scipy.sparse import csr_array

from graphtide.nodes.classification.adjacency import Adjacency
from graphtide.runtime.jit import FloatArray, IntArray

UNLABELED = -1
HOMOPHILY_PREDICTORS = "propagation", "neighbor_labels", "sqrt_propagation", "voting", "sqrt_voting"
_DAMPING, _WALK_STEPS, _SHORT_WALK_STEPS = 0.8, 30, 8
_VOTING_ROUNDS, _SHARPENING_EXPONENT = 3, 3
_SMOOTHING = 0.01  # bounds the logarithm of a class probability that is near or at 0
_COMPATIBILITY_PSEUDOCOUNT = 3.0  # in nodes per class

type Logits = dict[str, FloatArray]
"""By predictor name."""


def to_one_hot(labels: IntArray, class_count: int) -> FloatArray:
    """The row of an UNLABELED node is 0."""
    one_hot: FloatArray = (labels[:, None] == np.arange(class_count)).astype(np.float32)
    return one_hot


def to_logits(probabilities: FloatArray) -> FloatArray:
    logits: FloatArray = np.log(probabilities + _SMOOTHING)
    return logits


def propagate_labels(transition: csr_array, one_hot: FloatArray, step_count: int = _WALK_STEPS) -> FloatArray:
    """Sum the labels that damped random walks visit, with the same total mass for every class.

    The distribution is uniform for a node that no label reaches.
    """
    return _balance_classes(_sum_walks([transition], one_hot, step_count), one_hot)


def compute_homophily_logits(adjacency: Adjacency, one_hot: FloatArray) -> Logits:
    """The HOMOPHILY_PREDICTORS, which assume that neighbors have the same class."""
    transitions = adjacency.transition, adjacency.sqrt_transition
    propagated, sqrt_propagated = (propagate_labels(matrix, one_hot) for matrix in transitions)
    votes = (_run_voting(matrix, one_hot, _to_distribution(propagated * sqrt_propagated)) for matrix in transitions)
    variants = propagated, _to_distribution(adjacency.transition @ one_hot), sqrt_propagated, *votes
    return dict(zip(HOMOPHILY_PREDICTORS, map(to_logits, variants), strict=True))


def compute_label_logits(adjacency: Adjacency, one_hot: FloatArray, is_directed: bool) -> Logits:
    """Also propagate over recent edges, and between nodes with common neighbors, which needs no homophily."""
    walks = {"recent_propagation": [adjacency.recent_transition], "two_hop_labels": [adjacency.sqrt_transition] * 2}
    if is_directed:
        incoming, outgoing = adjacency.directed_transitions
        walks |= {"common_sources": [outgoing, incoming], "common_destinations": [incoming, outgoing]}
    logits = compute_homophily_logits(adjacency, one_hot)
    for name, matrices in walks.items():
        scores = _sum_walks(matrices, one_hot, _SHORT_WALK_STEPS // len(matrices))
        logits[name] = to_logits(_balance_classes(scores, one_hot))
    return logits


def compute_smoothing_logits(adjacency: Adjacency, beliefs: FloatArray) -> Logits:
    """Average the class probabilities of nearby nodes, as in Correct and Smooth (Huang et al. 2021)."""
    transition = adjacency.sqrt_transition
    scores = {
        "one_hop_smoothing": (one_hop := transition @ beliefs),
        "two_hop_smoothing": transition @ one_hop,
        "diffusion_smoothing": _sum_walks([transition], beliefs, _SHORT_WALK_STEPS),
    }
    return {name: to_logits(_to_distribution(values)) for name, values in scores.items()}


def compute_compatibility_logits(
    adjacency: Adjacency, beliefs: FloatArray, one_hot: FloatArray, is_directed: bool
) -> Logits:
    """One step of belief propagation, with a class compatibility matrix that is estimated from the labeled nodes."""
    transitions = {"compatibility": adjacency.sqrt_transition}
    if is_directed:
        names = "incoming_compatibility", "outgoing_compatibility"
        transitions |= dict(zip(names, adjacency.directed_transitions, strict=True))
    logits = {}
    for name, transition in transitions.items():
        # The mean of d messages is weighted by sqrt(d), because neighbors are neither independent nor identical.
        weights = np.sqrt(np.diff(transition.indptr), dtype=np.float32)[:, None]
        counts = (one_hot if one_hot.any() else beliefs).T @ (transition @ beliefs)
        marginal = _to_distribution(counts.sum(0, keepdims=True) + 1e-3)
        likelihood_ratios = _to_distribution(counts + _COMPATIBILITY_PSEUDOCOUNT * marginal) / marginal
        logits[name] = weights * (transition @ to_logits(beliefs @ likelihood_ratios.T))
    return logits


def _sum_walks(matrices: list[csr_array], scores: FloatArray, step_count: int) -> FloatArray:
    """A step multiplies by each of `matrices` in turn."""
    total = np.zeros_like(scores)
    for _ in range(step_count):
        for matrix in matrices:
            scores = _DAMPING * (matrix @ scores)
        total += scores
    return total


def _run_voting(transition: csr_array, one_hot: FloatArray, predictions: FloatArray) -> FloatArray:
    """Unlabeled neighbors vote with sharpened predictions, so the result depends less on which nodes have labels."""
    for _ in range(_VOTING_ROUNDS):
        votes = np.where(one_hot.any(1, keepdims=True), one_hot, _to_distribution(predictions**_SHARPENING_EXPONENT))
        predictions = _balance_classes(transition @ votes, votes)
    return predictions


def _balance_classes(scores: FloatArray, sources: FloatArray) -> FloatArray:
    return _to_distribution(scores / np.maximum(sources.sum(0), 1))


def _to_distribution(scores: FloatArray) -> FloatArray:
    distribution: FloatArray = (scores + 1e-30) / (scores + 1e-30).sum(1, keepdims=True)
    return distribution
