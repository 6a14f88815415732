from itertools import count

import pytest
import torch

import graphtide as gt
from graphtide.links.training import trainer
from graphtide.training.checkpoints import CheckpointManager

from simulated import build_roads, simulate_contacts, simulate_messages, simulate_sensors

CONTACT_EVENTS, LABELS = simulate_contacts()
FIT_FUNCTIONS = {
    "links": lambda **options: gt.LinkPredictor(
        epochs=2, block_size=24, batch_size=24, restart_rate=0.3, dropout=0.2, validation_from=1_700_009_000, **options
    ).fit(simulate_messages(700, time_count=300)),
    "forecasts": lambda **options: gt.NodeRegressor(window=3, epochs=4, dropout=0.2, **options).fit(
        gt.read_snapshots(simulate_sensors(40), build_roads()), "speed"
    ),
    "classes": lambda **options: gt.NodeClassifier(epochs=3, trainer="bilevel", refit=False, **options).fit(
        gt.read_events(CONTACT_EVENTS).snapshots("1d"), LABELS
    ),
}


def interrupt_fit(kind, checkpoint_count, monkeypatch, **options):
    """Start a fit, and raise KeyboardInterrupt once it has saved `checkpoint_count` checkpoints."""
    original_save, save_counter = CheckpointManager.save, count(1)

    def save_and_interrupt(*arguments):
        original_save(*arguments)
        if next(save_counter) == checkpoint_count:
            raise KeyboardInterrupt

    with monkeypatch.context() as patch:
        patch.setattr(CheckpointManager, "save", save_and_interrupt)
        with pytest.raises(KeyboardInterrupt):
            FIT_FUNCTIONS[kind](**options)


@pytest.mark.parametrize(
    ("kind", "checkpoint_counts"), [("links", [1, 1, 1, 2]), ("forecasts", [2, 4]), ("classes", [2])]
)
def test_a_repeatedly_resumed_fit_equals_an_uninterrupted_one(kind, checkpoint_counts, tmp_path, monkeypatch):
    """The interruptions occur within an epoch, at the end of one, and within the refit."""
    monkeypatch.setattr(trainer, "BLOCKS_PER_SEGMENT", 8)  # A link model can then write a checkpoint per 192 events.
    options = {"checkpoint": tmp_path / "checkpoint", "checkpoint_seconds": 0, "resume": True, "threads": 1}
    for checkpoint_count in checkpoint_counts:
        interrupt_fit(kind, checkpoint_count, monkeypatch, **options)
    resumed, uninterrupted = FIT_FUNCTIONS[kind](**options), FIT_FUNCTIONS[kind](threads=1)
    torch.testing.assert_close(resumed.network.state_dict(), uninterrupted.network.state_dict(), rtol=0, atol=0)
    assert resumed.report.test == uninterrupted.report.test
    losses, expected_losses = (
        [epoch.train_loss for epoch in model.report.epochs] for model in (resumed, uninterrupted)
    )
    assert losses == expected_losses
    resumed.save(tmp_path / "model")
    assert not options["checkpoint"].exists()


def test_the_checkpoint_of_another_fit_is_not_resumed(tmp_path, monkeypatch):
    interrupt_fit("forecasts", 1, monkeypatch, checkpoint=tmp_path, checkpoint_seconds=0, threads=1)
    with pytest.raises(gt.InputError, match="different data, settings or number of workers"):
        FIT_FUNCTIONS["forecasts"](threads=1, checkpoint=tmp_path, resume=True, seed=1)
    assert FIT_FUNCTIONS["forecasts"](threads=1, checkpoint=tmp_path, seed=1).report.best_epoch


def test_a_checkpoint_never_replaces_a_model(tmp_path):
    FIT_FUNCTIONS["forecasts"](threads=1).save(tmp_path)
    with pytest.raises(gt.InputError, match="contains a model"):
        FIT_FUNCTIONS["forecasts"](threads=1, checkpoint=tmp_path)
