"""The preprocessing that fit() determines, and that is applied unchanged to all later snapshots."""

from collections.abc import Sequence
from typing import Self

import numpy as np
import torch
from pydantic import BaseModel, Field

from graphtide.data.readers.times import parse_time
from graphtide.data.snapshots import Snapshots
from graphtide.data.time_grid import SECONDS_PER_DAY, SECONDS_PER_WEEK
from graphtide.data.times import to_local_ticks
from graphtide.errors import InputError, format_option
from graphtide.nodes.feature_encoding import FeatureEncoding
from graphtide.nodes.forecasting.inputs.decoder_features import count_decoder_inputs
from graphtide.nodes.forecasting.inputs.leading_indicators import INDICATOR_FEATURE_COUNT, LeadingIndicators
from graphtide.nodes.forecasting.inputs.periods import MIN_CYCLES, detect_periods
from graphtide.nodes.models.idgnn.network import NodeNetwork, Readout, build_idgnn
from graphtide.nodes.models.step_decoder import (
    DECODER_WIDTH,
    NODE_EMBEDDING_WIDTH,
    ForecastNetwork,
    StepDecoder,
)
from graphtide.nodes.scaling import Scaler
from graphtide.nodes.settings import ForecastSettings
from graphtide.runtime.jit import BoolArray, FloatArray, IntArray

SECONDS_PER_YEAR = 31_556_952
_HARMONIC_COUNT, _HOLIDAY_FLAG_COUNT = 3, 3
# With fewer training snapshots, node embeddings, shared growth rates and the longer, annealed refit overfit.
# The decoder is then used only for inputs that need it.
_MIN_LONG_SNAPSHOTS = 100
_MAX_PROFILE_BINS, _MAX_ATTRIBUTES = 288, 64


class ForecastEncoding(BaseModel, frozen=True, validate_by_name=True):
    scaler: Scaler  # Its columns are the targets, then the features, then the known features.
    target_count: int = Field(validation_alias="targets")
    min_scales: tuple[float, ...] = Field(validation_alias="floors")
    """The mean absolute first difference of each column. It is added to a window's deviation, which may be 0."""
    periods: tuple[int, ...]  # of the calendar features, in seconds
    has_weekend_flag: bool = Field(validation_alias="weekends")
    profile_bin_count: int = Field(0, validation_alias="slots")  # per shortest period; 0 without seasonal profiles
    has_indicators: bool = Field(False, validation_alias="leaders")
    # The defaults of the other fields are those of formats 1 and 2.
    window: int | None = None
    has_decoder: bool = False
    known_count: int = 0
    seasonal_periods: tuple[float, ...] = ()  # in snapshots, by increasing error of the seasonal naive forecast
    minimums: tuple[float, ...] = ()  # of each scaled target
    embedding_count: int = 0
    is_long: bool = False
    node_features: FeatureEncoding | None = None

    @classmethod
    def fit(
        cls,
        training: Snapshots,
        targets: Sequence[str],
        features: Sequence[str],
        settings: ForecastSettings,
        known_features: Sequence[str] = (),
    ) -> Self:
        scaler = Scaler.fit([training], [*targets, *features, *known_features])
        values, window = scaler.transform(training), settings.window_length
        target_values, is_long = values[..., : len(targets)], len(training) >= _MIN_LONG_SNAPSHOTS
        min_scales = torch.from_numpy(values).diff(dim=0).abs_().nanmean((0, 1)).nan_to_num(1).clamp(min=1e-6).numpy()
        periods, has_weekend_flag, bin_count = [], False, 0
        if settings.calendar and training.grid.clock.has_calendar:
            starts, lengths = compute_step_seconds(training, len(training))
            step, duration = lengths[0], starts[-1] + lengths[-1] - starts[0]
            periods = [
                period
                for period in (SECONDS_PER_DAY, SECONDS_PER_WEEK, SECONDS_PER_YEAR)
                if 2 * step <= period <= duration / 2
            ]
            has_weekend_flag = step <= SECONDS_PER_DAY and duration >= 3 * SECONDS_PER_DAY
            if periods and settings.profiles:
                bin_count = min(round(periods[0] / lengths.mean()), _MAX_PROFILE_BINS)
        seasonal_periods = _select_seasonal_periods(training, target_values, settings)
        needs_decoder = bool(seasonal_periods or known_features or settings.holidays or training.node_features)
        switches = settings.seasonal_lags, settings.node_embeddings, settings.neighbor_features
        return cls(
            scaler=scaler,
            target_count=len(targets),
            min_scales=tuple(min_scales.tolist()),
            periods=tuple(periods),
            has_weekend_flag=bool(has_weekend_flag),
            profile_bin_count=bin_count,
            has_indicators=settings.leaders and LeadingIndicators.are_informative(target_values, window, min_scales),
            window=window,
            has_decoder=needs_decoder or (is_long and any(switches)),
            known_count=len(known_features),
            seasonal_periods=seasonal_periods,
            minimums=tuple(np.nanmin(target_values, (0, 1)).tolist()),
            embedding_count=len(training.nodes) * (settings.node_embeddings and is_long),
            is_long=is_long,
            node_features=FeatureEncoding.fit(training.node_features) if training.node_features else None,
        )

    def resolve_settings(self, settings: ForecastSettings) -> ForecastSettings:
        """Return `settings` with the window that fit() chose."""
        return settings.model_copy(update={"window": settings.window or self.window})

    @property
    def known_names(self) -> tuple[str, ...]:
        return self.scaler.columns[len(self.scaler.columns) - self.known_count :]

    @property
    def target_names(self) -> tuple[str, ...]:
        return self.scaler.columns[: self.target_count]

    @property
    def fourier_feature_count(self) -> int:
        return 2 * _HARMONIC_COUNT * len(self.seasonal_periods)

    @property
    def attribute_count(self) -> int:
        return min(len(self.node_features.names), _MAX_ATTRIBUTES) if self.node_features else 0

    def compute_node_attributes(self, snapshots: Snapshots) -> FloatArray:
        """Return [nodes, attribute_count]. Wider features are folded into that many columns, as by feature hashing."""
        attributes = np.zeros((len(snapshots.nodes), self.attribute_count), np.float32)
        if self.node_features and self.attribute_count:
            entries = self.node_features.transform(snapshots).tocoo()
            folds, columns = np.divmod(entries.col, self.attribute_count)
            np.add.at(attributes, (entries.row, columns), np.where(folds % 2, -entries.data, entries.data))
        return attributes

    def compute_calendar_features(self, snapshots: Snapshots) -> FloatArray:
        """For each snapshot, return the Fourier features and the weekend flag of the next snapshot's time."""
        seconds, periods = compute_step_seconds(snapshots, len(snapshots) + 1)[0][1:], np.array(self.periods, np.int64)
        angles = (seconds[:, None] % periods / periods)[..., None] * 2 * np.pi * np.arange(1, _HARMONIC_COUNT + 1)
        fourier: FloatArray = np.stack((np.sin(angles), np.cos(angles)), -1).astype(np.float32)
        weekend_flag = is_weekend(seconds)[:, None][:, : int(self.has_weekend_flag)]
        return np.concatenate((fourier.reshape(len(seconds), 2 * _HARMONIC_COUNT * len(periods)), weekend_flag), 1)

    def compute_phase_features(self, snapshots: Snapshots, settings: ForecastSettings) -> FloatArray:
        """Return [snapshots + horizon, features]: Fourier features of the seasonal periods, and holiday flags."""
        steps = snapshots.first_step + np.arange(len(snapshots) + settings.horizon)
        phases = steps[:, None] / np.array(self.seasonal_periods) % 1
        angles = (2 * np.pi * phases[..., None] * np.arange(1, _HARMONIC_COUNT + 1)).reshape(len(steps), -1)
        features = [np.sin(angles), np.cos(angles)]
        if settings.holidays:
            features.append(_flag_holidays(snapshots, steps, settings.holidays))
        return np.concatenate(features, 1, dtype=np.float32)

    def build_network(self, settings: ForecastSettings) -> NodeNetwork:
        """Return an untrained network for the batches of `ForecastDataset`."""
        column_count, window = len(self.scaler.columns), self.resolve_settings(settings).window_length
        static_width = (5 if settings.from_level else 2) * column_count
        lag_width = window * self.target_count * settings.direct_path
        skip_width = lag_width + (column_count - self.target_count + static_width) * settings.direct_path
        skip_width += 2 * settings.horizon * bool(self.profile_bin_count) * self.target_count
        skip_width += INDICATOR_FEATURE_COUNT * self.has_indicators * self.target_count
        global_width = lag_width + 2 * _HARMONIC_COUNT * len(self.periods) + self.has_weekend_flag
        output_width = settings.horizon * self.target_count
        if not self.has_decoder:
            readout = Readout(settings, skip_width, global_width, output_width)
            return NodeNetwork(build_idgnn(settings, window, column_count, static_width), readout, settings.loss)
        counts = count_decoder_inputs(self.target_count, len(self.seasonal_periods), self.known_count, settings)
        phase_width = self.fourier_feature_count + _HOLIDAY_FLAG_COUNT * bool(settings.holidays)
        embedding_width = settings.width + NODE_EMBEDDING_WIDTH * bool(self.embedding_count)
        readout = Readout(
            settings.model_copy(update={"width": embedding_width}),
            skip_width + counts.node_features + self.attribute_count,
            global_width + counts.global_features,
            output_width + DECODER_WIDTH,
        )
        decoder = StepDecoder(
            phase_width + counts.step_features, counts.candidates, settings.horizon, self.target_count
        )
        idgnn = build_idgnn(settings, window, column_count, static_width)
        return ForecastNetwork(idgnn, readout, settings.loss, decoder, self.embedding_count)


def _select_seasonal_periods(training: Snapshots, values: FloatArray, settings: ForecastSettings) -> tuple[float, ...]:
    """`values` are the scaled targets of `training`."""
    if not settings.seasonal_lags:
        return ()
    if (periods := settings.periods) is None:
        periods = tuple(detect_periods(values.reshape(len(values), -1), _list_calendar_periods(training)))
    elif max(periods, default=0) > len(values) - 1:
        raise InputError(
            f"{format_option('periods')} has {max(periods):g}, but the training split has only {len(values):,} "
            "snapshots. Give the periods in snapshots, and readings that span them."
        )
    tensor = torch.from_numpy(values)
    errors = {period: (tensor[round(period) :] - tensor[: -round(period)]).abs_().nanmean() for period in periods}
    return tuple(sorted(errors, key=lambda period: float(errors[period].nan_to_num(torch.inf))))


def _list_calendar_periods(snapshots: Snapshots) -> list[float]:
    """Return the mean number of snapshots in a day, a week and a year."""
    grid = snapshots.grid
    if not grid.clock.has_calendar:
        return []
    if grid.step is None:
        return [12 / (grid.months or 1)]
    step = grid.step / grid.clock.ticks_per_second * (7 / grid.weekmask.count("1") if grid.weekmask else 1)
    periods = [round(seconds / step, 2) for seconds in (SECONDS_PER_DAY, SECONDS_PER_WEEK, SECONDS_PER_YEAR)]
    return [period for period in periods if 2 <= period <= len(snapshots) / MIN_CYCLES]


def _flag_holidays(snapshots: Snapshots, steps: IntArray, holidays: Sequence[str]) -> BoolArray:
    """Return whether each of `steps` overlaps a holiday, the day before one, and the day after one."""
    grid, clock = snapshots.grid, snapshots.grid.clock
    ticks = np.array([parse_time(holiday, clock) for holiday in holidays])
    if clock.has_calendar:
        starts, lengths = compute_step_seconds(snapshots, len(steps))
        first, last = starts // SECONDS_PER_DAY, (starts + np.maximum(lengths, 1) - 1) // SECONDS_PER_DAY
        # A day of 25 hours must not reach into the next one.
        last = np.where(lengths < 2 * SECONDS_PER_DAY, first, last)
        days = np.sort(to_local_ticks(ticks, clock) // clock.ticks_per_second // SECONDS_PER_DAY)
    else:
        first, last, days = steps, steps, np.sort(grid.to_steps(ticks))
    flags = [days.searchsorted(last + shift, "right") > days.searchsorted(first + shift) for shift in (0, 1, -1)]
    return np.stack(flags, 1)


def compute_step_seconds(snapshots: Snapshots, count: int) -> tuple[IntArray, IntArray]:
    """Return the local start and the length of `count` steps, in seconds. A business day excludes the days off."""
    grid, second = snapshots.grid, snapshots.grid.clock.ticks_per_second
    ticks = grid.to_ticks(snapshots.first_step + np.arange(count + 1))
    local = to_local_ticks(ticks, grid.clock) // second
    lengths = np.diff(local if grid.is_local else ticks // second)
    return local[:-1], np.minimum(lengths, SECONDS_PER_DAY) if grid.weekmask else lengths


def is_weekend(seconds: IntArray) -> BoolArray:
    return ~np.is_busday(seconds.astype("datetime64[s]").astype("datetime64[D]"))
