"""Committing the events before a long stream's training window once, for all stages of a fit."""

from dataclasses import replace

from graphtide.links.data.history import EventHistory, StatePrefix
from graphtide.links.settings import LinkSettings
from graphtide.links.state.stream_state import StreamState
from graphtide.runtime.mapped_arrays import ArrayBuilder, iterate_chunks
from graphtide.runtime.progress import Progress


def attach_prefix(history: EventHistory, settings: LinkSettings, progress: Progress) -> EventHistory:
    """A history whose states start at the training window. Each maps the prefix's files, and copies what it writes."""
    if not history.window_start:
        return history
    state, times = StreamState(history, settings), history.log.time
    stop = min(history.window_start, history.log.size - 1)
    with progress.show_bar("Replaying", stop) as on_progress:
        for rows in iterate_chunks(stop):
            state.skip_to(times[rows.stop])
            on_progress(rows.stop - rows.start)
    arrays = {name: ArrayBuilder([array]) for name, array in state.arrays.items()}
    return replace(history, prefix=StatePrefix(state.committed, state.block_start, arrays))
