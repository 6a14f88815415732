"""Batches of `/recommend` requests, on a pool of threads or in reader processes, which do not share their GIL."""

import gc
import multiprocessing
import signal
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from multiprocessing.connection import Connection
from pathlib import Path
from queue import SimpleQueue
from typing import Any

import torch
from fastapi import Response

from graphtide.errors import GraphtideError, WorkerError
from graphtide.links.attached import AttachedPredictor
from graphtide.runtime.options import RunOptions
from graphtide.runtime.threads import resolve_thread_count
from graphtide.server.link_schemas import RecommendRequest
from graphtide.server.recommendation.batching import MicroBatcher
from graphtide.server.responses import encode_json

_BATCHED_OPTIONS = "k", "type", "at", "new_only", "node_type", "horizon", "reverse"
# An idle reader catches up with the directory at this interval, so that it does not keep forgotten events in memory.
_IDLE_SYNC_SECONDS = 0.5

type Options = tuple[object, ...]  # the values of _BATCHED_OPTIONS
type Nodes = list[str | int]
type Result = bytes | GraphtideError


class BatchRecommender:
    """A reader attaches to the model's directory, so it sees each write that the server has acknowledged."""

    def __init__(self, model: AttachedPredictor, path: Path, run: RunOptions, reader_count: int) -> None:
        self._model, self._path, self._run, self._has_readers = model, path, run, reader_count > 0
        thread_count = reader_count or resolve_thread_count(run.threads, 1)
        executor = ThreadPoolExecutor(thread_count, "graphtide-recommend", _use_one_torch_thread)
        self._batcher = MicroBatcher(self._compute_lists, executor, thread_count)
        self._idle_readers = SimpleQueue[Connection]()
        for reader in [self._start_reader() for _ in range(reader_count)]:
            try:
                reader.send(None)
                reader.recv()
            except (EOFError, OSError) as error:
                raise WorkerError(
                    "A reader process exited while loading the model. Use fewer, or add memory."
                ) from error
            self._idle_readers.put(reader)

    async def recommend(self, body: RecommendRequest, cost: float) -> Response:
        result = await self._batcher.submit(tuple(getattr(body, name) for name in _BATCHED_OPTIONS), body.nodes, cost)
        if isinstance(result, GraphtideError):
            raise result
        return Response(result, media_type="application/json")

    def _compute_lists(self, options: Options, node_lists: list[Nodes]) -> list[Result]:
        if self._has_readers:
            reader = self._idle_readers.get()
            try:
                reader.send((options, node_lists))
                results: list[Result] = reader.recv()
            except EOFError, OSError:  # The reader has exited. This process answers the batch instead.
                reader.close()
                reader = self._start_reader()
            else:
                return results
            finally:
                self._idle_readers.put(reader)
        return _recommend_batch(self._model, options, node_lists)

    def _start_reader(self) -> Connection:
        connection, child_connection = multiprocessing.Pipe()
        with child_connection:
            arguments = child_connection, self._path, self._run
            multiprocessing.get_context("spawn").Process(target=_run_reader, args=arguments, daemon=True).start()
        return connection


def _use_one_torch_thread() -> None:
    torch.get_num_threads()  # The first call on a thread overwrites its count with the process-wide default.
    torch.set_num_threads(1)


def _run_reader(connection: Connection, path: Path, run: RunOptions) -> None:
    """Answer batches, and None with None, until the server's end of `connection` closes."""
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    _use_one_torch_thread()
    model = AttachedPredictor.load(path, device=run.device, threads=1)
    src, _, (src_type, _, _) = model.last_event
    model.recommend([src], node_type=src_type)  # Loads the kernels.
    gc.freeze()
    _answer_batches(connection, model)


def _answer_batches(connection: Connection, model: AttachedPredictor) -> None:
    with suppress(EOFError, ConnectionError):
        while True:
            while not connection.poll(_IDLE_SYNC_SECONDS):
                with suppress(GraphtideError):  # The next batch reports the error.
                    _ = model.status
            batch = connection.recv()
            connection.send(batch and _recommend_batch(model, *batch))


def _recommend_batch(model: AttachedPredictor, options: Options, node_lists: list[Nodes]) -> list[Result]:
    try:
        lists = model.recommend_batch(node_lists, **dict[str, Any](zip(_BATCHED_OPTIONS, options, strict=True)))
    except GraphtideError as error:
        if len(node_lists) == 1:
            return [error]
        return [_recommend_batch(model, options, [nodes])[0] for nodes in node_lists]  # Only the invalid ones fail.
    return [encode_json({"recommendations": rows}) for rows in lists]
