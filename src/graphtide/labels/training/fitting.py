"""Fitting a label model: the split, the evaluated ensemble, its report, and the refit on all labels."""

from functools import partial
from typing import NamedTuple

import numpy as np
import torch

from graphtide.data.times import format_time
from graphtide.errors import InputError, format_option
from graphtide.labels.data.encoding import LabelEncoding, Target
from graphtide.labels.data.ingestion import TrainingData
from graphtide.labels.features.fitting import fit_feature_encoding
from graphtide.labels.features.stream import LabelStream
from graphtide.labels.inference.observation import Observation
from graphtide.labels.models.ensemble import BACKGROUND_ROWS, LabelEnsemble, Scores
from graphtide.labels.report import Evaluation, LabelReport
from graphtide.labels.settings import LabelSettings
from graphtide.labels.training.calibration import fit_calibration
from graphtide.labels.training.evaluation import compute_metrics, evaluate_predictions
from graphtide.labels.training.examples import (
    HELD_OUT_FRACTION,
    RECENT_HORIZONS,
    Examples,
    build_activity_examples,
    build_examples,
    choose_split,
    sample_by_class,
)
from graphtide.labels.training.leakage import find_leaking_features
from graphtide.labels.training.members import Dataset, fit_network, fit_trees
from graphtide.links.data.event_log import EventLog
from graphtide.links.data.event_store import EventStore
from graphtide.reporting.epochs import EpochRecord
from graphtide.runtime.jit import BoolArray, FloatArray
from graphtide.runtime.threads import run_in_background
from graphtide.training.context import RunContext

# The refit has more and later rows than early stopping had, so it trains for longer.
_REFIT_FACTOR, _MIN_REFIT_EPOCHS, _MIN_REFIT_TREES = 1.25, 3, 30


class FittedLabelModel(NamedTuple):
    stream: LabelStream
    network: LabelEnsemble
    report: LabelReport

    @property
    def encoding(self) -> LabelEncoding:
        """With the relations that have been observed since the fit."""
        columns = tuple(self.network.columns.tolist())
        return self.stream.encoding.model_copy(update={"events": self.stream.event_store.encoding, "columns": columns})


class Part(NamedTuple):
    features: FloatArray
    examples: Examples

    def take(self, rows: BoolArray) -> Part:
        return Part(self.features[rows], self.examples.take(rows))


class Budget(NamedTuple):
    epochs: int
    trees: int


def fit_model(data: TrainingData, settings: LabelSettings, run: RunContext) -> FittedLabelModel:
    events, target, clock = data.events, data.target, data.events.schema.clock
    # The split needs the examples, and the scalers need the split, so the first encoding is provisional.
    store, labels = data.build_store(int(events.time[-1]) + 1)
    examples = build_examples(get_inlier_log(store), labels, target, store.encoding.is_undirected, settings)
    split = choose_split(examples, settings, clock)
    store, labels = data.build_store(split.validation)
    if target.subject == "events":
        examples = Examples.from_labels(labels)
    history, masks = store.history, split.get_masks(examples)
    training_values = examples.labels.values[masks[0]]
    _check_training_labels(training_values, target, format_time(split.validation, clock))
    training_history = history.select_events(slice(max(history.log.count_before(split.validation), 2)))
    features = fit_feature_encoding(training_history, target, training_values if settings.uses_label_inputs else None)
    stream = LabelStream(LabelEncoding(events=store.encoding, target=target, features=features), store, labels)

    sample = _sample_examples(examples, target, [split.validation, split.test], settings)
    block = stream.replay_features(sample.labels.rows)
    everything = Part(block.values, sample)
    training, validation, test = map(everything.take, split.get_masks(sample))
    training_block = block._replace(values=training.features)
    leaking_features = find_leaking_features(training_block, training.examples.labels.values, bool(target.classes))
    run.progress.log_message(f"Training on {training.examples.size:,} labels")
    ensemble, epochs = _fit_ensemble(stream.encoding, training, validation, settings, run)
    validation_scores = _calibrate_ensemble(ensemble, validation)

    tree_calibration = None
    if validation_scores.trees is not None:
        targets = _scale_targets(ensemble, validation)
        tree_calibration = fit_calibration(validation_scores.trees, targets, validation.examples.weights)
    validation_labels = validation.examples.labels.values, validation.examples.weights
    report = LabelReport(
        description=_describe_target(target, settings),
        events=store.event_count,
        nodes=store.node_count,
        left_out=events.left_out,
        labels=examples.size,
        class_sizes={name: int((examples.labels.values == index).sum()) for index, name in enumerate(target.classes)},
        purged_labels=int(np.count_nonzero(examples.is_evaluated & ~np.any(masks, axis=0))),
        validation_from=format_time(split.validation, clock),
        test_from=format_time(split.test, clock),
        inputs=len(ensemble.columns),
        trees=ensemble.trees.iteration_count,
        epochs=epochs,
        best_epoch=1 + int(np.argmin([epoch.validation_error for epoch in epochs])),
        refit=settings.refit,
        validation=compute_metrics(ensemble.convert_scores(validation_scores.mean), *validation_labels, target),
        test=evaluate_ensemble(ensemble, test, tree_calibration),
        leaking_features=leaking_features,
    )
    model = FittedLabelModel(stream, ensemble, report)
    return model._replace(network=_refit_ensemble(model, everything, settings, run)) if settings.refit else model


def retrain_model(model: FittedLabelModel, settings: LabelSettings, run: RunContext) -> FittedLabelModel:
    """Repeat the refit on the events and labels that the model now has. The inputs' encoding does not change."""
    stream, target = model.stream.copy(), model.network.target
    store = stream.event_store
    examples = build_examples(get_inlier_log(store), stream.labels, target, store.encoding.is_undirected, settings)
    sample = _sample_examples(examples, target, [], settings)
    ensemble = _refit_ensemble(model, Part(stream.replay_features(sample.labels.rows).values, sample), settings, run)
    store.mark_trained(store.batches.last_batch_number, store.last_time)
    return FittedLabelModel(stream, ensemble, model.report.model_copy(update={"updates": model.report.updates + 1}))


def evaluate_observation(model: FittedLabelModel, observation: Observation, settings: LabelSettings) -> Evaluation:
    """The metrics on the labels that `observation` adds from the model's last training time on."""
    stream, target = model.stream.copy(), model.network.target
    store = stream.event_store
    start_time, is_undirected = min(store.batches.trained_time, store.last_time), store.encoding.is_undirected
    observation.apply_to(stream)
    examples = Examples.from_labels(observation.labels)
    if target.subject == "activity":
        examples = build_activity_examples(
            get_inlier_log(store), target.delay or 0, is_undirected, settings, start_time + 1
        )
    if not examples.size or examples.labels.rows.time[0] < start_time:
        requirement = "events that span the horizon" if target.subject == "activity" else "new labels, and only those,"
        raise InputError(
            f"An evaluation needs {requirement} from {format_time(start_time, store.encoding.table.clock)} on."
        )
    examples = _sample_examples(examples.take(examples.is_evaluated), target, [], settings)
    return evaluate_ensemble(model.network, Part(stream.replay_features(examples.labels.rows).values, examples))


def evaluate_ensemble(
    ensemble: LabelEnsemble, test: Part, tree_calibration: tuple[float, FloatArray] | None = None
) -> Evaluation:
    """The trees alone take the scale and bias of `tree_calibration`, or else the ensemble's."""
    scores = ensemble.compute_scores(test.features)
    predictions = {"model": ensemble.convert_scores(scores.mean)}
    if scores.trees is not None:
        predictions["boosting"] = ensemble.convert_scores(scores.trees)
        if tree_calibration is not None:
            scale, bias = tree_calibration
            predictions["boosting"] = ensemble.apply_link(scale * scores.trees + bias)
    predictions["prior"] = np.tile(ensemble.prior.numpy(), (test.examples.size, 1))
    return evaluate_predictions(predictions, test.examples, ensemble.target)


def get_inlier_log(store: EventStore) -> EventLog:
    """Without the time outliers at either end, beside which every node would look inactive."""
    log = store.history.log
    return log.take(slice(log.count_before(store.encoding.span.start), log.size - store.trailing_outlier_count))


def _check_training_labels(values: FloatArray, target: Target, validation_from: str) -> None:
    if np.ptp(values):
        return
    if target.subject == "activity":
        raise InputError(
            f"Before {validation_from}, {'every' if values[0] else 'no'} node acts again within the horizon. "
            f"Make {format_option('activity')} {'shorter' if values[0] else 'longer'}."
        )
    label = target.classes[int(values[0])] if target.classes else values[0].item()
    raise InputError(
        f"Every training label, before {validation_from}, is {label!r}. "
        f"Give earlier labels with other values, or set {format_option('validation_from')} later."
    )


def _sample_examples(examples: Examples, target: Target, boundaries: list[int], settings: LabelSettings) -> Examples:
    """Each period between `boundaries` is sampled alone, so that its labels do not affect the rows of another."""
    if examples.size <= settings.max_examples:
        return examples
    time, weights = examples.labels.rows.time, np.zeros(examples.size)
    for rows in np.split(np.arange(examples.size), np.searchsorted(time, boundaries)):
        limit, rng = max(settings.max_examples * len(rows) // examples.size, 1), np.random.default_rng(settings.seed)
        selected, inverse_rates = sample_by_class(examples.labels.values[rows], bool(target.classes), limit, rng)
        weights[rows[selected]] = inverse_rates
    return examples._replace(weights=weights).take(weights > 0)


def _fit_ensemble(
    encoding: LabelEncoding, training: Part, validation: Part | Budget, settings: LabelSettings, run: RunContext
) -> tuple[LabelEnsemble, list[EpochRecord]]:
    columns = np.flatnonzero(np.ptp(training.features, axis=0)).tolist() or [0]
    torch.manual_seed(settings.seed)
    ensemble, target = LabelEnsemble(encoding.model_copy(update={"columns": tuple(columns)})), encoding.target
    values, weights = training.examples.labels.values, training.examples.weights
    if target.classes:
        counts = np.bincount(values.astype(int), weights, len(target.classes)) + 0.5
        ensemble.prior.copy_(torch.from_numpy(counts / counts.sum()))
    else:
        ensemble.prior.fill_(float(values.mean()))
        ensemble.target_deviation.fill_(float(values.std()) or 1)

    def build_dataset(part: Part) -> Dataset:
        return Dataset(part.features.take(ensemble.columns, axis=1), _scale_targets(ensemble, part), part.examples)

    dataset = build_dataset(training)
    network_limit, tree_limit = validation if isinstance(validation, Budget) else (build_dataset(validation),) * 2
    with run_in_background(partial(fit_trees, target, dataset, tree_limit, settings), run.threads) as get_trees:
        network_offset, epochs = fit_network(ensemble.network, target, dataset, network_limit, settings, run)
        trees, tree_offset = get_trees()
    ensemble.trees = trees or ensemble.trees
    ensemble.network_offset.copy_(torch.from_numpy(network_offset))
    ensemble.tree_offset.copy_(torch.from_numpy(tree_offset))
    rows = np.random.default_rng(settings.seed).choice(len(values), BACKGROUND_ROWS, p=weights / weights.sum())
    ensemble.background.copy_(torch.from_numpy(dataset.features[rows]))
    return ensemble, epochs


def _refit_ensemble(
    model: FittedLabelModel, everything: Part, settings: LabelSettings, run: RunContext
) -> LabelEnsemble:
    """No labels remain held out, so the calibration keeps its scale. Its bias follows the latest labels."""
    run.progress.log_message(f"Refitting on {everything.examples.size:,} labels")
    budget = Budget(
        min(max(round(_REFIT_FACTOR * model.report.best_epoch), _MIN_REFIT_EPOCHS), settings.epochs),
        min(max(round(_REFIT_FACTOR * model.report.trees), _MIN_REFIT_TREES), settings.trees),
    )
    ensemble, _ = _fit_ensemble(model.stream.encoding, everything, budget, settings, run)
    time = everything.examples.labels.rows.time
    latest = everything.take(time >= time[int((1 - HELD_OUT_FRACTION) * len(time))])
    _calibrate_ensemble(ensemble, latest, float(model.network.calibration_scale))
    return ensemble


def _calibrate_ensemble(ensemble: LabelEnsemble, part: Part, fixed_scale: float | None = None) -> Scores:
    """Return the uncalibrated scores of `part`."""
    scores = ensemble.compute_scores(part.features)
    scale, bias = fit_calibration(scores.mean, _scale_targets(ensemble, part), part.examples.weights, fixed_scale)
    ensemble.calibration_scale.fill_(scale)
    ensemble.calibration_bias.copy_(torch.from_numpy(bias))
    return scores


def _scale_targets(ensemble: LabelEnsemble, part: Part) -> FloatArray:
    values = part.examples.labels.values
    return values if ensemble.target.classes else (values - float(ensemble.prior)) / float(ensemble.target_deviation)


def _describe_target(target: Target, settings: LabelSettings) -> str:
    if target.subject == "activity":
        return (
            f"Predicts whether a node will be a source within {settings.activity}. The metrics are of the nodes that "
            f"were sources in the {RECENT_HORIZONS} horizons before a cutoff."
        )
    quantity = (
        "number" if not target.classes else f"probability of {target.classes[1]!r} in" if target.is_binary else "class"
    )
    inputs = "are inputs from the time at which they were known" if settings.uses_label_inputs else "are not inputs"
    return f"Predicts the {quantity} {target.column!r} for {target.subject}. Earlier labels {inputs}."
