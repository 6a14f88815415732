"""Cached windows equal freshly built ones."""

from unittest.mock import patch

import numpy as np
import pytest
import torch

import graphtide as gt
from graphtide.nodes.forecasting.inputs import window_cache
from graphtide.nodes.forecasting.inputs.dataset import ForecastDataset
from graphtide.nodes.forecasting.inputs.encoding import ForecastEncoding

from simulated import build_roads, simulate_sensors


@pytest.mark.parametrize("periods", [(), (6,)])
@pytest.mark.parametrize(("max_bytes", "built_count"), [(2**20, 4), (100, 8)])
def test_each_window_is_built_once_if_all_fit(periods, max_bytes, built_count, monkeypatch):
    monkeypatch.setattr(window_cache, "MAX_CACHE_BYTES", max_bytes)
    snapshots = gt.read_snapshots(simulate_sensors(40), build_roads())
    settings = gt.ForecastSettings(window=4, horizon=2, periods=periods)
    encoding = ForecastEncoding.fit(snapshots, ["speed"], ["rain"], settings)
    dataset = ForecastDataset.from_snapshots(snapshots, encoding, settings).fit_statistics(40).select_targets(0, 40)
    cache, batches = window_cache.WindowCache(dataset), list(map(np.array, ([7, 2], [2, 30, 5], [5, 7, 30])))
    with patch.object(ForecastDataset, "build_batch", side_effect=dataset.build_batch) as build_batch:
        cached_batches = list(map(cache.build_batch, batches))
    assert sum(len(call.args[0]) for call in build_batch.call_args_list) == built_count
    for actual, expected in zip(cached_batches, map(dataset.build_batch, batches), strict=True):
        assert (actual.decoder_inputs is not None) == bool(periods)
        torch.testing.assert_close(
            *(batch._replace(adjacency=batch.adjacency.graph_indices) for batch in (actual, expected))
        )
