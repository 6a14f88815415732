import pytest

import graphtide as gt
from graphtide.runtime import memory

from simulated import simulate_messages


def test_a_fit_that_exceeds_available_memory_is_rejected_with_an_estimate(monkeypatch):
    monkeypatch.setattr(memory, "get_available_bytes", lambda: 10**9)
    with pytest.raises(gt.InputError, match=r"needs about 5\.\d GB of memory, but only 1\.0 GB .*fewer (--)?workers"):
        gt.LinkPredictor(workers=8, device="cpu").fit(simulate_messages(100))
