"""Per-node statistics of the history before a window. They are empty for a node that was not seen in training."""

from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd

from graphtide.data.snapshots import Snapshots
from graphtide.nodes.estimator import find_file, migrate_keys
from graphtide.nodes.forecasting.inputs.encoding import ForecastEncoding
from graphtide.nodes.forecasting.inputs.history import ReadingHistory
from graphtide.nodes.forecasting.inputs.leading_indicators import LeadingIndicators
from graphtide.nodes.forecasting.inputs.seasonal_profile import SeasonalProfile
from graphtide.runtime.jit import FloatArray, IntArray
from graphtide.storage.files import read_arrays, write_arrays

_FILE_NAME = "node_statistics.safetensors"


class NodeStatistics(NamedTuple):
    """A statistic is None if the encoding disables it."""

    nodes: pd.MultiIndex
    profile: SeasonalProfile | None = None
    indicators: LeadingIndicators | None = None
    history: ReadingHistory | None = None
    embedding_rows: IntArray | None = None  # each node's row in the network's embeddings, or -1

    @classmethod
    def fit(cls, snapshots: Snapshots, values: FloatArray, encoding: ForecastEncoding, window: int) -> NodeStatistics:
        """`values` are the scaled targets of `snapshots`."""
        min_scales = np.array(encoding.min_scales, np.float32)
        profile = SeasonalProfile.fit(snapshots, values, encoding) if encoding.profile_bin_count else None
        indicators = LeadingIndicators.fit(values, window, min_scales) if encoding.has_indicators else None
        return cls(snapshots.nodes, profile, indicators, None, np.arange(len(snapshots.nodes)))

    def reindex_nodes(self, nodes: pd.MultiIndex) -> NodeStatistics:
        """`nodes` must be a superset of `self.nodes`."""
        if nodes.equals(self.nodes):
            return self
        indices, rows = nodes.get_indexer(self.nodes), np.full(len(nodes), -1)
        rows[indices] = -1 if self.embedding_rows is None else self.embedding_rows
        tables = self.profile, self.indicators, self.history
        profile, indicators, history = (table and table.reindex_nodes(indices, len(nodes)) for table in tables)
        return NodeStatistics(nodes, profile, indicators, history, rows)  # type: ignore[arg-type]

    def update_profile(self, snapshots: Snapshots, encoding: ForecastEncoding, operation: np.ufunc) -> NodeStatistics:
        """Return a copy with the readings of `snapshots` added (`np.add`) or removed (`np.subtract`)."""
        statistics = self.reindex_nodes(snapshots.nodes)
        if statistics.profile is None:
            return statistics
        values = encoding.scaler.transform(snapshots)[..., : encoding.target_count]
        totals = map(operation, statistics.profile, SeasonalProfile.fit(snapshots, values, encoding), strict=True)
        return statistics._replace(profile=SeasonalProfile(*totals))

    def save(self, directory: Path) -> None:
        tables = [table for table in (self.profile, self.indicators, self.history) if table]
        arrays = {name: np.asarray(array) for table in tables for name, array in table._asdict().items()}
        if arrays := arrays | ({} if self.embedding_rows is None else {"embedding_rows": self.embedding_rows}):
            write_arrays(arrays, directory / _FILE_NAME)

    @classmethod
    def load(cls, directory: Path, nodes: pd.MultiIndex, encoding: ForecastEncoding) -> NodeStatistics:
        path = find_file(directory, _FILE_NAME)
        if not (encoding.profile_bin_count or encoding.has_indicators or encoding.has_decoder or path.exists()):
            return cls(nodes)
        arrays, profile, indicators, history = migrate_keys(read_arrays(path)), None, None, None
        if encoding.profile_bin_count:
            profile = SeasonalProfile(arrays["sums"], arrays["counts"])
            profile_shape = 2, encoding.profile_bin_count, len(nodes), encoding.target_count
            if {array.shape for array in profile} != {profile_shape}:
                raise ValueError("the seasonal profiles do not match the nodes")
        if encoding.has_indicators:
            indicators = LeadingIndicators(indices := arrays["indicator_nodes"], arrays["indicator_weights"])
            shape = len(nodes), encoding.target_count, indices.shape[-1]
            # A kernel indexes these arrays without bounds checks.
            if {array.shape for array in indicators} != {shape} or not np.isin(indices, range(len(nodes))).all():
                raise ValueError("the leading indicators do not match the nodes")
        if "past_readings" in arrays:
            history = ReadingHistory(arrays["past_readings"], arrays["stop_step"].item())
            if history.past_readings.shape[1:] != (len(nodes), encoding.target_count):
                raise ValueError("the past readings do not match the nodes")
        rows = arrays.get("embedding_rows")
        if encoding.embedding_count and (
            rows is None or len(rows) != len(nodes) or rows.max() >= encoding.embedding_count
        ):
            raise ValueError("the node embeddings do not match the nodes")
        return cls(nodes, profile, indicators, history, rows)
