"""Running out of GPU memory, which is mocked."""

import pytest
import torch

import graphtide as gt
from graphtide.errors import DeviceError
from graphtide.links import attached
from graphtide.links.models.htgraph.network import HTGraph

from live_stream import LATER, PAST, assert_equals_backtest, compute_scores

CALLS = {
    "score": compute_scores,
    "backtest": lambda model: compute_scores(model, events=LATER),
    "evaluate": lambda model: model.evaluate(LATER),
    "recommend": lambda model: model.recommend("n1", horizon=0),
    "embed": lambda model: model.embed("n1"),
    "explain": lambda model: model.explain("n1", "n2", type="call"),
    "forget": lambda model: model.forget(PAST[:1]),
    "partial_fit": lambda model: model.partial_fit(LATER),
    "observe": lambda model: model.observe(LATER),
    "long observe": lambda model: model.observe(LATER),
}


@pytest.mark.parametrize("call", CALLS)
def test_out_of_memory_is_a_device_error_and_the_model_stays_usable(directory, fitted, monkeypatch, call):
    def raise_out_of_memory(*_):
        raise torch.OutOfMemoryError("CUDA out of memory. Tried to allocate 2 GiB")

    model = gt.attach(directory, threads=1)
    with monkeypatch.context() as patch:
        patch.setattr(attached, "_MAX_BLOCKING_EVENTS", 0 if call == "long observe" else 10**6)
        for method in ("remember", "embed", "compute_head_inputs"):
            patch.setattr(HTGraph, method, raise_out_of_memory)
        with pytest.raises(DeviceError, match="out of memory"):
            CALLS[call](model)
    model.observe(LATER)
    assert_equals_backtest(model, fitted, LATER)
