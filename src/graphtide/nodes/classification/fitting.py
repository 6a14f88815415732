"""Fitting a classifier: split, ensemble, network, evaluation and refit. Also its incremental update."""

from collections.abc import Sequence
from copy import deepcopy
from functools import partial

import numpy as np
import pandas as pd
import torch
from scipy.special import softmax

from graphtide.data.node_features import NodeFeatures
from graphtide.data.snapshots import Snapshots
from graphtide.errors import InputError, NoNewDataError, format_option
from graphtide.nodes.classification.dataset import ClassificationDataset, predict_network_logits
from graphtide.nodes.classification.encoding import ClassificationEncoding
from graphtide.nodes.classification.ensemble import Ensemble, EnsembleTrainer
from graphtide.nodes.classification.evaluation import compute_confusion_matrix, compute_metrics, evaluate_prediction
from graphtide.nodes.classification.inputs import PERIOD_COUNT, GraphInputs, has_directed_edges
from graphtide.nodes.classification.members.learners import LearnerInputs, Projection
from graphtide.nodes.classification.members.linear import fit_stacking_weights
from graphtide.nodes.classification.model import ClassificationModel, Prediction, blend_logits
from graphtide.nodes.classification.propagation import UNLABELED
from graphtide.nodes.classification.report import ClassificationReport
from graphtide.nodes.classification.splitting import Fold, build_folds, split_graphs, split_nodes, split_stratified
from graphtide.nodes.feature_encoding import FeatureEncoding
from graphtide.nodes.incremental import fine_tune
from graphtide.nodes.scaling import Scaler
from graphtide.nodes.settings import ClassSettings
from graphtide.nodes.snapshot_utils import format_snapshot_time
from graphtide.nodes.training import TrainingJob, compute_fit_fingerprint, train_network
from graphtide.reporting.baselines import pair_baselines
from graphtide.runtime.jit import FloatArray, IntArray
from graphtide.runtime.threads import run_in_background
from graphtide.training.context import RunContext

MAX_DEFAULT_WINDOW = 32
_MAX_CLASSES = 500
_MAX_NETWORK_COMPONENTS = 32
# The network's weight is penalized toward a prior, which is halved at this number of validation labels: with fewer,
# early stopping cannot keep the network from overfitting.
_NETWORK_PRIOR, _HALF_PRIOR_LABEL_COUNT, _BLEND_PENALTY = 0.4, 100, 15.0


def fit_model(
    graphs: Sequence[Snapshots], labels: Sequence[pd.Series[str]], settings: ClassSettings, run: RunContext
) -> ClassificationModel:
    pairs, is_transductive = list(zip(graphs, labels, strict=True)), len(graphs) == 1
    matched = pd.concat([series[series.index.isin(graph.nodes)] for graph, series in pairs])
    rng = np.random.default_rng(settings.seed)
    graph_splits = [] if is_transductive else split_stratified(np.zeros(len(graphs), int), rng, "graphs")
    encoding = _fit_encoding(graphs, graph_splits[0] if graph_splits else np.zeros(1, int), matched, settings)
    inputs = GraphInputs.from_snapshots(graphs, encoding)
    encoded = np.concatenate(
        [encoding.encode_labels(series, graph.nodes, inputs.node_count) for graph, series in pairs]
    )
    splits = split_nodes(encoded, rng) if is_transductive else split_graphs(encoded, inputs.node_count, graph_splits)
    folds = [*splits.training, splits.validation, splits.test]

    run.progress.log_message(f"Fitting the ensemble on {len(folds)} folds.")
    projection = Projection.fit(inputs.features, settings.seed)
    learner_inputs = LearnerInputs.from_graph(inputs, projection, encoding.is_directed)
    encoding = encoding.model_copy(update={"component_count": min(len(projection.center), _MAX_NETWORK_COMPONENTS)})
    ensemble_trainer = EnsembleTrainer(inputs, learner_inputs, encoding, folds[:-1], settings.seed)
    fold_learners, fold_logits = zip(*ensemble_trainer.fit_folds(folds), strict=True)
    weights, logits = ensemble_trainer.fit_weights(fold_logits, len(folds) - 1)

    dataset = ClassificationDataset.from_inputs(inputs, learner_inputs.components, encoding, settings)
    training = dataset.with_folds(folds[:-2], logits[:-2])
    validation, test = (dataset.with_folds([folds[index]], [logits[index]]) for index in (-2, -1))
    network = encoding.build_network(settings)
    if network.propagation_weights is not None:
        torch.nn.init.ones_(network.propagation_weights)
    fingerprint = compute_fit_fingerprint(settings, graphs, encoded)
    # A step of the network on one graph uses one core, so the refit's learners are fitted meanwhile.
    fit_learners = partial(ensemble_trainer.fit_learners, encoded) if settings.refit else lambda: fold_learners[-1]
    with run_in_background(fit_learners, run.threads) as get_learners:
        trainer = train_network(TrainingJob(network, settings, training, validation, fingerprint), run)
        learners = get_learners()
    network_logits = {-2: predict_network_logits(network, validation), -1: predict_network_logits(network, test)}
    blend = _fit_blend(logits[-2], network_logits[-2], splits.validation.targets, settings)
    weights = weights.model_copy(update=blend)

    predictions = {
        index: Prediction(blend_logits(logits[index], values, weights), fold_logits[index].logits)
        for index, values in network_logits.items()
    }
    adjacency, class_count = inputs.adjacency if is_transductive else None, len(encoding.classes)
    counts = np.bincount(splits.test.inputs[splits.test.inputs != UNLABELED], minlength=class_count)
    validation_result, test_result = (
        evaluate_prediction(predictions[i], folds[i], adjacency, counts) for i in (-2, -1)
    )
    test_targets = splits.test.targets[is_test := splits.test.targets != UNLABELED]
    report = ClassificationReport(
        graphs=len(graphs),
        nodes=sum(len(graph.nodes) for graph in graphs),
        left_out=sum(graph.left_out for graph in graphs),
        labels=len(matched),
        unmatched_labels=sum(map(len, labels)) - len(matched),
        classes=class_count,
        class_sizes=dict(zip(encoding.classes, encoding.class_counts, strict=True)),
        validation=validation_result.model,
        test=test_result.model,
        baselines=pair_baselines(validation_result.baselines, test_result.baselines),
        epochs=trainer.loop.epochs,
        best_epoch=trainer.loop.best_epoch,
        uses_network=weights.network > 0,
        network_weight=weights.network,
        without_network=compute_metrics(test_targets, softmax(logits[-1][is_test].astype(np.float64), 1)),
        refit=settings.refit,
        confusion=compute_confusion_matrix(test_targets, predictions[-1].logits[is_test].argmax(1), encoding.classes),
    )

    if settings.refit:
        weights, logits = ensemble_trainer.fit_weights(fold_logits, len(folds))
        weights = weights.model_copy(update=blend)
        trainer.run_refit(dataset.with_folds(folds, logits), min_steps=0)
    ensemble, stored_labels = Ensemble(projection, learners, weights), matched if is_transductive else matched.iloc[:0]
    return ClassificationModel(encoding, deepcopy(network), report, ensemble, graphs[-1], stored_labels)


def update_model(
    model: ClassificationModel, graph: Snapshots, new_labels: pd.Series[str], settings: ClassSettings, run: RunContext
) -> ClassificationModel:
    """Return a model that is fine-tuned on `graph`, with `new_labels` merged into `model.labels`."""
    encoding, network, report, ensemble, old_graph, old_labels, fingerprints = model
    matched = new_labels[new_labels.index.isin(graph.nodes)]
    if unmatched_count := len(new_labels) - len(matched):
        run.progress.log_message(f"Skipped labels of nodes that are not in the graph: {unmatched_count:,}.")
    changed = matched[matched != old_labels.reindex(matched.index)]
    labels = pd.concat([old_labels[~old_labels.index.isin(changed.index)], changed]).sort_index()
    encoded = encoding.encode_labels(labels, graph.nodes)
    old_encoded = encoding.encode_labels(old_labels, old_graph.nodes)
    if (encoded == UNLABELED).all():
        raise InputError(f"The model has no label for any node of this graph. Give {format_option('labels')}.")
    fingerprint = compute_fit_fingerprint(settings, [graph], encoded)
    if fingerprint in (*fingerprints, compute_fit_fingerprint(settings, [old_graph], old_encoded)):
        raise NoNewDataError(
            "The model has been trained on these labels and on the graph up to "
            f"{format_snapshot_time(old_graph, len(old_graph) - 1)}. Give other labels, or later tables."
        )

    inputs = GraphInputs.from_snapshots([graph], encoding)
    counts = labels.value_counts().reindex(encoding.classes, fill_value=0)
    if report.graphs == 1:
        folds = build_folds(encoded, np.random.default_rng(settings.seed))
    else:
        folds = [Fold(np.full_like(encoded, UNLABELED), encoded)]
        counts += np.array(encoding.class_counts)
        labels, fingerprints = old_labels, (*fingerprints, fingerprint)
    if ensemble is not None and len(folds) > 1 and (encoded != UNLABELED).sum() > 1:
        ensemble, dataset = _refit_ensemble(ensemble, inputs, folds, encoding, settings)
    else:
        dataset = model.build_samples(inputs, folds, settings)
    if report.uses_network:
        network = fine_tune(network, dataset, settings, run)
    types = encoding.labeled_types and tuple(sorted({*encoding.labeled_types, *matched.index.unique("type")}))
    encoding = encoding.model_copy(update={"class_counts": tuple(counts), "labeled_types": types})
    totals = {"updates": report.updates + 1, "incremental_labels": report.incremental_labels + len(changed)}
    return ClassificationModel(
        encoding, network, report.model_copy(update=totals), ensemble, graph, labels, fingerprints
    )


def _fit_encoding(
    graphs: Sequence[Snapshots], training_indices: IntArray, labels: pd.Series[str], settings: ClassSettings
) -> ClassificationEncoding:
    counts, training = labels.value_counts().sort_index(), [graphs[index] for index in training_indices]
    if not 2 <= len(counts) <= _MAX_CLASSES:
        raise InputError(f"Expected 2 to {_MAX_CLASSES} classes, but found {len(counts):,}. Check the label column.")
    tables = [graph.node_features for graph in training if graph.node_features is not None]
    # Without readings, a few periods cost less than many snapshots, and give the network every edge.
    merges_snapshots = settings.direct_path and settings.window is None and not graphs[0].columns
    return ClassificationEncoding(
        classes=tuple(counts.index),
        class_counts=tuple(counts),
        scaler=Scaler.fit(training, graphs[0].columns),
        window=settings.window or min(PERIOD_COUNT if merges_snapshots else MAX_DEFAULT_WINDOW, *map(len, graphs)),
        label_inputs=settings.label_inputs and len(graphs) == 1,
        features=FeatureEncoding.fit(NodeFeatures.concatenate(tables)) if tables else None,
        node_types=tuple(sorted({name for graph in graphs for name in graph.nodes.unique("type")})),
        labeled_types=tuple(sorted(labels.index.unique("type"))),
        is_directed=any(map(has_directed_edges, training)),
        is_transductive=len(graphs) == 1,
        merges_snapshots=merges_snapshots,
        has_ensemble=True,
    )


def _fit_blend(
    ensemble_logits: FloatArray, network_logits: FloatArray, targets: IntArray, settings: ClassSettings
) -> dict[str, float]:
    """Return the last two fields of `StackingWeights`. Without the direct path, only a temperature is fitted."""
    mask = targets != UNLABELED
    logits = np.stack([ensemble_logits[mask] * settings.direct_path, network_logits[mask]], -1)
    network_prior = _NETWORK_PRIOR / (1 + _HALF_PRIOR_LABEL_COUNT / len(logits)) if settings.direct_path else 1.0
    prior = np.array([1 - network_prior, network_prior])
    ensemble, network = fit_stacking_weights(logits, targets[mask], prior, _BLEND_PENALTY).tolist()
    return {"ensemble": ensemble, "network": network}


def _refit_ensemble(
    ensemble: Ensemble,
    inputs: GraphInputs,
    folds: list[Fold],
    encoding: ClassificationEncoding,
    settings: ClassSettings,
) -> tuple[Ensemble, ClassificationDataset]:
    """The projection and the blend are kept, because they belong to the trained network."""
    learner_inputs = LearnerInputs.from_graph(inputs, ensemble.projection, encoding.is_directed)
    trainer = EnsembleTrainer(inputs, learner_inputs, encoding, folds, settings.seed)
    weights, logits = trainer.fit_weights([item for _, item in trainer.fit_folds(folds)], len(folds))
    weights = weights.model_copy(update=ensemble.weights.model_dump(include={"ensemble", "network"}))
    dataset = ClassificationDataset.from_inputs(inputs, learner_inputs.components, encoding, settings)
    learners = trainer.fit_learners(np.maximum(*folds[0]))
    return Ensemble(ensemble.projection, learners, weights), dataset.with_folds(folds, logits)
