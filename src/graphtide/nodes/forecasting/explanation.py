"""Explanation of one forecast by occlusion: each input is replaced by a neutral value, and the forecast is repeated."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np
from pydantic import BaseModel

from graphtide.errors import InputError
from graphtide.nodes.forecasting.forecaster import Forecaster
from graphtide.nodes.forecasting.inputs.dataset import ForecastDataset
from graphtide.nodes.forecasting.inputs.seasonal_lags import compute_nan_mean
from graphtide.nodes.snapshot_utils import format_nodes, format_snapshot_time
from graphtide.reporting.base import Renderable
from graphtide.reporting.document import Document, Section, Table
from graphtide.reporting.tables import quote_unprintable
from graphtide.runtime.jit import IntArray

_MAX_CANDIDATES, _MAX_NEIGHBORS = 24, 10


class InputEffect(BaseModel, frozen=True):
    input: str
    effect: float
    """The forecast, minus the forecast with this input replaced by a neutral value."""


class NeighborEffect(BaseModel, frozen=True):
    node: str
    relation: str
    """`in-neighbor`, `out-neighbor`, `neighbor` for both, or `leading indicator`."""
    effect: float
    """The forecast, minus the forecast if this node's readings had been constant in the window."""


class ForecastExplanation(Renderable, frozen=True):
    """The inputs and the nodes behind one forecast, by decreasing absolute effect. Effects are not additive."""

    node: str
    target: str
    time: str
    step: int
    forecast: float
    window_mean: float
    inputs: list[InputEffect]
    neighbors: list[NeighborEffect]

    def build_document(self) -> Document:
        summary = (
            f"The forecast of {quote_unprintable(self.target)} for node {quote_unprintable(self.node)} at {self.time} "
            f"(step {self.step}) is {self.forecast:.6g}. Its window mean is {self.window_mean:.6g}."
        )
        inputs = Table(["input", "effect"], [(row.input, row.effect) for row in self.inputs])
        neighbors = Table(
            ["node", "relation", "effect"], [(row.node, row.relation, row.effect) for row in self.neighbors]
        )
        description = "An effect is the forecast minus the forecast with that input neutral. Effects are not additive."
        sections = [
            Section("Inputs", [description], [inputs]),
            Section("Neighbors", tables=[neighbors] * bool(self.neighbors)),
        ]
        return Document(sections, "Forecast explanation", [summary])


def explain_forecast(
    forecaster: Forecaster, dataset: ForecastDataset, node: int, target: int, step: int
) -> ForecastExplanation:
    """Explain a forecast from the one window of `dataset`."""
    snapshots, names, cell = dataset.snapshots, format_nodes(dataset.snapshots.nodes), (0, node, step - 1, target)
    _, forecasts, members = next(forecaster.iterate_forecasts(dataset))
    if np.isnan(forecasts[0][cell]):
        raise InputError(
            f"Node {names[node]!r} has no reading of {dataset.encoding.target_names[target]!r} in the last "
            f"{dataset.settings.window} snapshots, so the network does not forecast it. Give recent readings."
        )
    # Rounding would hide every small effect.
    ensemble = forecaster.ensemble
    unrounded = forecaster._replace(
        ensemble=ensemble and ensemble._replace(is_rounded=np.zeros_like(ensemble.is_rounded)), intervals=None
    )

    def predict_cell(variant: ForecastDataset) -> float:
        return float(next(unrounded.iterate_forecasts(variant))[1][0][cell])

    reference = predict_cell(dataset)
    inputs = [
        InputEffect(input=name, effect=reference - predict_cell(variant))
        for name, variant in _iterate_occluded_inputs(dataset, node)
    ]
    neighbors = [
        NeighborEffect(
            node=names[other],
            relation=relation,
            effect=reference - predict_cell(_flatten_window(dataset, np.array([other]), slice(None))),
        )
        for other, relation in _list_related_nodes(dataset, node, target).items()
    ]
    return ForecastExplanation(
        node=names[node],
        target=dataset.encoding.target_names[target],
        time=format_snapshot_time(snapshots, len(snapshots) - 1 + step),
        step=step,
        forecast=float(forecasts[0][cell]),
        window_mean=float(members.forecasts[2][cell]),
        inputs=sorted(inputs, key=lambda row: -abs(row.effect)),
        neighbors=sorted(neighbors, key=lambda row: -abs(row.effect))[:_MAX_NEIGHBORS],
    )


def _iterate_occluded_inputs(dataset: ForecastDataset, node: int) -> Iterator[tuple[str, ForecastDataset]]:
    encoding, statistics = dataset.encoding, dataset.statistics
    for column, name in enumerate(encoding.scaler.columns):
        yield f"recent changes of {name}", _flatten_window(dataset, np.array([node]), slice(column, column + 1))
    if dataset.node_count > 1:
        others = np.delete(np.arange(dataset.node_count), node)
        yield "recent changes at all other nodes", _flatten_window(dataset, others, slice(None))
    for column, name in enumerate(encoding.known_names):
        known_values = dataset.known_values.copy()
        known_values[len(dataset.values) :, node, column] = np.nan
        yield f"future values of {name}", replace(dataset, known_values=known_values)

    if dataset.seasonal_lags is not None or encoding.periods:
        # These inputs carry the same information, so occluding one alone would show no effect.
        phase_features, lags = dataset.phase_features.copy(), dataset.seasonal_lags
        phase_features[:, : encoding.fourier_feature_count] = 0
        yield (
            "seasonality",
            replace(
                dataset,
                calendar_features=0 * dataset.calendar_features,
                phase_features=phase_features,
                seasonal_means=None if dataset.seasonal_means is None else np.nan * dataset.seasonal_means,
                seasonal_lags=lags
                and lags._replace(
                    readings=np.nan * lags.readings, means=np.nan * lags.means, medians=np.nan * lags.medians
                ),
            ),
        )
    if dataset.settings.holidays:
        phase_features = dataset.phase_features.copy()
        phase_features[:, encoding.fourier_feature_count :] = 0
        yield "holidays", replace(dataset, phase_features=phase_features)
    if encoding.embedding_count and statistics.embedding_rows is not None:
        rows = statistics.embedding_rows.copy()
        rows[node] = -1
        yield "node embedding", replace(dataset, statistics=statistics._replace(embedding_rows=rows))
    if encoding.node_features:
        attributes = dataset.node_attributes.copy()
        attributes[node] = attributes.mean(0)
        yield "node features", replace(dataset, node_attributes=attributes)


def _flatten_window(dataset: ForecastDataset, nodes: IntArray, columns: slice) -> ForecastDataset:
    """Replace the readings of `nodes` in the last window by their means."""
    values = dataset.values.copy()
    window = values[-dataset.settings.window_length :, :, columns]
    window[:, nodes] = compute_nan_mean(window[:, nodes], 0)
    return replace(dataset, values=values)


def _list_related_nodes(dataset: ForecastDataset, node: int, target: int) -> dict[int, str]:
    """Return the leading indicators, and the neighbors with the heaviest edges in the last snapshot."""
    src, dst, weight, _ = dataset.snapshots[-1:].edges
    edges = np.flatnonzero((src == node) != (dst == node))
    sources, destinations = set(src[dst == node].tolist()), set(dst[src == node].tolist())
    others = dict.fromkeys((src + dst - node)[edges[np.argsort(-weight[edges], kind="stable")]].tolist())
    relations = {
        other: "out-neighbor" if other not in sources else "neighbor" if other in destinations else "in-neighbor"
        for other in list(others)[:_MAX_CANDIDATES]
    }
    if indicators := dataset.statistics.indicators:
        leaders = indicators.indicator_nodes[node, target][indicators.indicator_weights[node, target] > 0]
        relations = dict.fromkeys(leaders.tolist(), "leading indicator") | relations
    return relations
