"""The readings that a model stores beyond its last window, for seasonal lags and for nodes without recent readings."""

from typing import NamedTuple

import numpy as np

from graphtide.runtime.jit import FloatArray, IntArray


class ReadingHistory(NamedTuple):
    past_readings: FloatArray
    """Scaled targets, [snapshots, nodes, targets]. No lag reaches row 0, which has each node's last reading by then."""
    stop_step: int  # the step after the last row

    @classmethod
    def from_readings(cls, readings: FloatArray, stop_step: int, length: int) -> ReadingHistory:
        """Keep the last `length` snapshots of `readings`, which end before `stop_step`."""
        if len(readings) <= length:
            return cls(readings.copy(), stop_step)
        older, recent = np.split(readings, [len(readings) - length])
        return cls(np.concatenate((fill_forward(older)[-1:], recent)), stop_step)

    def extend_readings(self, readings: FloatArray, first_step: int) -> FloatArray:
        """Prepend the history to `readings`, which start at `first_step`. Where both have a reading, theirs wins."""
        offset = self.stop_step - len(self.past_readings) - first_step
        merged = np.concatenate((self.past_readings[: max(-offset, 0)], readings))
        overlap = merged[max(offset, 0) :][: len(self.past_readings)]
        np.copyto(overlap, self.past_readings, where=np.isnan(overlap))
        return merged

    def reindex_nodes(self, new_indices: IntArray, node_count: int) -> ReadingHistory:
        """Move node i to `new_indices[i]`. The other nodes have no readings."""
        length, _, target_count = self.past_readings.shape
        readings = np.full((length, node_count, target_count), np.nan, np.float32)
        readings[:, new_indices] = self.past_readings
        return self._replace(past_readings=readings)


def fill_forward(readings: FloatArray) -> FloatArray:
    """Replace each NaN by the latest earlier reading along axis 0, if there is one."""
    indices = np.where(np.isnan(readings), 0, np.arange(len(readings), dtype=np.int32)[:, None, None])
    return np.take_along_axis(readings, np.maximum.accumulate(indices), 0)
