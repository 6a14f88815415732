"""Incremental training of a fitted network, limited so as to avoid catastrophic forgetting."""

from copy import deepcopy
from dataclasses import replace

from graphtide.nodes.models.idgnn.network import NodeNetwork
from graphtide.nodes.settings import NodeSettings
from graphtide.nodes.training import Trainer, WindowDataset
from graphtide.runtime.options import TrainingOptions
from graphtide.training.context import RunContext

_EPOCHS = 3  # Independent of the number of windows, so that a small update changes the weights only slightly.
_LR_SCALE = 0.4


def fine_tune(
    network: NodeNetwork, dataset: WindowDataset, settings: NodeSettings, run: RunContext, data_fraction: float = 1
) -> NodeNetwork:
    """Return a fine-tuned copy of `network`. Runs on one worker, and does not touch the checkpoints of fit().

    Args:
        data_fraction: The size of `dataset` relative to all training data so far. It scales the learning rate.
            Otherwise a series of short updates would overfit a traffic model to the last few hours of the day.
    """
    settings = settings.model_copy(update={"learning_rate": settings.learning_rate * _LR_SCALE * data_fraction})
    network = deepcopy(network)
    trainer = Trainer(network, dataset, settings, replace(run, options=TrainingOptions(workers=1)))
    with run.progress.show_bar("Incremental training", _EPOCHS) as advance:
        trainer.run_pass(_EPOCHS, advance)
    return deepcopy(network)  # A copy has the memory layout of a loaded network, so both round identically.
