"""Fitting the two members of the ensemble."""

from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.functional import cross_entropy, mse_loss

from graphtide.labels.data.encoding import Target
from graphtide.labels.models.network import MEMBER_COUNT, PerceptronEnsemble
from graphtide.labels.settings import LabelSettings
from graphtide.labels.training.examples import Examples, sample_by_class
from graphtide.reporting.epochs import EpochRecord
from graphtide.runtime.jit import FloatArray
from graphtide.training.boosting import TreeEnsemble, ValidationRows, fit_boosted_trees
from graphtide.training.context import RunContext
from graphtide.training.loop import TrainingLoop
from graphtide.training.optimizer import AveragingAdam

MAX_TREE_CLASSES = 20
_BATCH_SIZE, _EPOCH_BATCH_RANGE = 256, (10, 50)
_EARLY_STOPPING_EPOCHS = 3
_INPUT_NOISE, _WEIGHT_DECAY, _COUNT_LOSS_WEIGHT = 0.2, 0.1, 0.1
# Each period of the training rows has its own intercept, so that the network need not explain a bad week by its inputs.
_PERIOD_COUNT, _PERIOD_GAIN = 40, 3
_MAX_VALIDATION_ROWS = 8192


class Dataset(NamedTuple):
    features: FloatArray  # the ensemble's columns
    targets: FloatArray  # class indices, or standardized numbers
    examples: Examples


class _NetworkWithPeriods(nn.Module):
    def __init__(self, network: PerceptronEnsemble) -> None:
        super().__init__()
        self.network = network
        self.intercepts = nn.Parameter(torch.zeros(_PERIOD_COUNT, network.linear.out_features))


def fit_network(
    network: PerceptronEnsemble,
    target: Target,
    training: Dataset,
    validation: Dataset | int,
    settings: LabelSettings,
    run: RunContext,
) -> tuple[FloatArray, list[EpochRecord]]:
    """Train until the loss on `validation` stalls, or for that many epochs. Returns logit offsets and the epochs."""
    row_count, class_count = len(training.targets), len(target.classes)
    network.center.copy_(torch.from_numpy(training.features.mean(0, np.float64)))
    network.scale.copy_(torch.from_numpy(training.features.std(0) + 1e-3))
    probabilities, offsets = np.full(row_count, 1 / row_count), np.zeros(1)
    nn.init.zeros_(network.linear.bias)
    if class_count:  # A class is drawn in proportion to the square root of its size.
        classes = training.targets.astype(int)
        counts = np.bincount(classes, minlength=class_count) + 0.5
        probabilities = counts[classes] ** -0.5 / (counts[classes] ** -0.5).sum()
        offsets = np.log((np.bincount(classes, training.examples.weights, class_count) + 0.5) / np.sqrt(counts))
        offsets -= offsets.mean()
        network.linear.bias.data[:class_count] = torch.from_numpy(np.log(counts / counts.max()) / 2)

    def to_tensors(dataset: Dataset, rows: slice) -> tuple[Tensor, ...]:
        arrays = dataset.features[rows], dataset.targets[rows], dataset.examples.event_counts[rows]
        features, targets, event_counts = (torch.tensor(array, dtype=torch.float32) for array in arrays)
        return network.standardize_features(features), targets, event_counts

    inputs, targets, event_counts = to_tensors(training, slice(None))
    time = training.examples.labels.rows.time
    periods = torch.from_numpy(np.searchsorted(time, time) * _PERIOD_COUNT // row_count)
    batch_count = int(np.clip(row_count // _BATCH_SIZE, *_EPOCH_BATCH_RANGE))
    optimizer = AveragingAdam(
        _NetworkWithPeriods(network),
        settings.learning_rate,
        batch_count / 2 if settings.average_weights else 1,
        run.process_group,
        weight_decay=_WEIGHT_DECAY,
    )
    loop, model = TrainingLoop(optimizer, settings.seed, "", run), optimizer.online_model
    noise = _INPUT_NOISE * torch.randn(
        8 * _BATCH_SIZE, inputs.shape[1]
    )  # Drawing it anew would take a third of a step.

    def train_batches(_: int, rng: np.random.Generator) -> tuple[Tensor, int, int]:
        loss_sum = torch.zeros(())
        for rows in torch.from_numpy(rng.choice(row_count, (batch_count, _BATCH_SIZE), p=probabilities)):
            start = rng.integers(len(noise) - _BATCH_SIZE)
            outputs = model.network(inputs[rows] + noise[start : start + _BATCH_SIZE])
            intercepts = (model.intercepts - model.intercepts.mean(0)).index_select(0, periods[rows])
            outputs = (outputs + _PERIOD_GAIN * intercepts).flatten(0, 1)
            loss = _compute_losses(outputs, targets[rows].repeat(MEMBER_COUNT), class_count).mean()
            if target.subject == "activity":
                loss = loss + _compute_count_loss(outputs[:, -1], event_counts[rows].repeat(MEMBER_COUNT))
            loss.backward()
            optimizer.step()
            loss_sum += loss.detach()
        return loss_sum, batch_count, batch_count * _BATCH_SIZE

    if isinstance(validation, int):
        loop.run_pass(validation, train_batches, {})
        return offsets, []
    rows = slice(None, None, 1 + len(validation.targets) // _MAX_VALIDATION_ROWS)
    validation_inputs, validation_targets, _ = to_tensors(validation, rows)
    weights = torch.tensor(validation.examples.weights[rows], dtype=torch.float32)

    @torch.no_grad()
    def compute_validation_loss(_: None) -> float:
        outputs = network(validation_inputs).mean(0)[:, : target.output_count] + torch.from_numpy(offsets).float()
        return float(_compute_losses(outputs, validation_targets, class_count) @ weights / weights.sum())

    def train_epoch(_: int) -> None:
        loop.run_pass(1, train_batches, {})

    loop.run_epochs(train_epoch, compute_validation_loss, settings.epochs, _EARLY_STOPPING_EPOCHS, show_epoch_bar=True)
    return offsets, loop.epochs


def fit_trees(
    target: Target, training: Dataset, validation: Dataset | int, settings: LabelSettings
) -> tuple[TreeEnsemble | None, FloatArray]:
    """As `fit_network`. There are no trees if there are too many classes, or if `training` lacks one."""
    class_count, rng = len(target.classes), np.random.default_rng(settings.seed)
    if class_count > MAX_TREE_CLASSES or len(np.unique(training.targets)) < class_count:
        return None, np.zeros(target.output_count)
    rows, weights = sample_by_class(training.targets, bool(class_count), settings.max_examples // 4, rng)
    offsets = np.zeros(1)
    if class_count:
        classes = training.targets[rows].astype(int)
        offsets = np.log(np.bincount(classes, weights * training.examples.weights[rows]) / np.bincount(classes))
    max_iterations, validation_rows = validation if isinstance(validation, int) else settings.trees, None
    if not isinstance(validation, int):  # Its classes are reduced in the same proportions.
        rates = validation.examples.weights / np.exp(offsets)[validation.targets.astype(int) if class_count else 0]
        step = 1 + len(rates) // _MAX_VALIDATION_ROWS
        validation_rows = ValidationRows(validation.features[::step], validation.targets[::step], rates[::step])
    features, targets = training.features[rows], training.targets[rows]
    trees = fit_boosted_trees(features, targets, class_count, max_iterations, validation_rows, rng)
    return trees, offsets - offsets.mean()


def _compute_losses(outputs: Tensor, targets: Tensor, class_count: int) -> Tensor:
    if class_count:
        return cross_entropy(outputs[:, :class_count], targets.long(), reduction="none")
    return mse_loss(outputs[:, 0], targets, reduction="none")


def _compute_count_loss(log_extra_events: Tensor, event_counts: Tensor) -> Tensor:
    """The gamma deviance of an active node's count: its minimum is at the mean, and no busy node dominates it."""
    log_mean = nn.functional.softplus(log_extra_events)
    return _COUNT_LOSS_WEIGHT * ((event_counts * torch.exp(-log_mean) + log_mean) * (event_counts > 0)).mean()
