"""A program for `test_attached.py`. It forks writers of one model directory, so that each starts with warm caches.

    killing.py DIRECTORY kill COUNT    kill writers at random times, check the directory after each, and print counts
    killing.py DIRECTORY race          run writers concurrently

A writer performs numbered steps, and acknowledges each. After a kill, the directory must hold exactly the events of the
acknowledged steps, or those of one more step.
"""

import gc
import http.client
import itertools
import json
import mmap
import os
import random
import signal
import sys
import threading
import time
import traceback
from collections import Counter
from contextlib import closing, suppress
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np

import graphtide as gt
from graphtide.estimator import Estimator
from graphtide.links import attached
from graphtide.links.inference.online_state import OnlineState
from graphtide.runtime.options import RunOptions
from graphtide.server.app import create_app
from graphtide.server.service import ModelService
from graphtide.server.sockets import bind_socket, create_server

TIMEOUT_SECONDS, RUN_OPTIONS = 120, {"threads": 1, "device": "cpu"}
WRITERS = (*["observe", "save", "server"] * 2, "forget", "server", "forget", "update")
SHORT_LOG_BYTES = 2000  # A few batches, after which the model is saved again.
directory = Path(sys.argv[1])
original = gt.load(directory, **RUN_OPTIONS)
EVENT_COUNT, LAST_TIME = original.status.events, int(original.status.last_time)
# Shared with the children: the last acknowledged step, and whether a save is running.
shared, ACKNOWLEDGED, IS_SAVING = np.frombuffer(mmap.mmap(-1, 16), np.int64), 0, 1


class Step(NamedTuple):
    method: str
    events: Counter  # of (src, dst, time): those to observe or to forget
    batch_id: str | None = None

    @property
    def rows(self):
        constants = {"type": "call", "price": 1.5, "channel": "web"}
        return [{"src": src, "dst": dst, "time": time} | constants for src, dst, time in self.events.elements()]

    def run_on(self, model):
        if self.method == "observe":
            return model.observe(self.rows, id=self.batch_id)
        return model.forget(self.rows) if self.method == "forget" else model.partial_fit()

    def apply_to(self, events):
        return events - self.events if self.method == "forget" else events | self.events


def build_events(number):
    """Three equal events, which no other number has. Every third number's are late."""
    time = LAST_TIME + (number if number % 3 else -number)
    return Counter({(f"n{number % 9}", f"new{number // 2}", time): 3})


def build_step(writer, first, number):
    """Every second step of the writers `forget` and `update` is their own method. All other steps observe."""
    if writer in ("forget", "update") and (number - first) % 2:
        return Step("forget", build_events(number - 1)) if writer == "forget" else Step("partial_fit", Counter())
    if number % 4 == 0:  # An export that overlaps the previous step.
        return Step("observe", build_events(number - 1) | build_events(number))
    return Step("observe", build_events(number), str(number))


def count_added_events(model):
    store = model._model.online_state.event_store
    log, ids = store.history.log, store.nodes.ids
    events = Counter((ids[src], ids[dst], int(time)) for src, dst, time in zip(*log[:3], strict=True))
    added = Counter({event: count for event, count in events.items() if event[1].startswith("new")})
    assert events.total() - added.total() == EVENT_COUNT
    return added


def fork_child(work):
    if pid := os.fork():
        return pid
    try:
        signal.alarm(TIMEOUT_SECONDS)  # So that it ends even if the parent has failed.
        work()
    except BaseException:
        traceback.print_exc()
        os._exit(1)
    os._exit(0)


def save_with_flag(self, path, save=Estimator.save, **options):
    shared[IS_SAVING] = 1
    save(self, path, **options)
    shared[IS_SAVING] = 0


def run_steps(model, writer, first):
    model = gt.load(directory, **RUN_OPTIONS) if writer == "save" else model
    for number in itertools.count(first):
        build_step(writer, first, number).run_on(model)
        if writer == "save":
            model.save(directory)
        shared[ACKNOWLEDGED] = number


def kill_after_delay(pid, first, delay, waits_for_save):
    """`delay` counts from the first acknowledgement, or from the start of the next save."""
    deadline = time.monotonic() + TIMEOUT_SECONDS
    while shared[ACKNOWLEDGED] < first or (waits_for_save and not shared[IS_SAVING]):
        assert time.monotonic() < deadline, "The writer has failed."
        time.sleep(0.001)
    time.sleep(delay)
    os.kill(pid, signal.SIGKILL)


def post_until_killed(app, first, kill_child):
    with bind_socket("127.0.0.1", 0, None) as socket:
        server, url = create_server(app, socket)
        pid = fork_child(lambda: server.run([socket]))
    killer = threading.Thread(target=kill_child, args=(pid,))
    killer.start()
    with closing(http.client.HTTPConnection(url[7:])) as client, suppress(OSError, http.client.HTTPException):
        for number in itertools.count(first):
            step = build_step("server", first, number)
            key = {} if step.batch_id is None else {"Idempotency-Key": step.batch_id}
            client.request(
                "POST", "/observe", json.dumps({"events": step.rows}), {"Content-Type": "application/json"} | key
            )
            response = client.getresponse()
            assert response.status == 200, response.read()
            shared[ACKNOWLEDGED] = number
            response.read()
    killer.join()
    return pid


def check_interrupted_step(model, previous, step, acknowledged):
    """Check that `step` was atomic, and complete it unless it trains. Returns whether it had been committed."""
    stored = count_added_events(model)
    assert stored in (acknowledged, step.apply_to(acknowledged))
    if step.method == "partial_fit":
        has_new_weights = not model.network.head.relation.equal(previous.network.head.relation)
        assert has_new_weights == (model.report.incremental_events > previous.report.incremental_events)
        assert has_new_weights or model.status.trained_events < model.status.events
        return model.status.trained_events == model.status.events
    is_committed = stored != acknowledged
    if step.method == "observe":
        assert (step.run_on(model).events == 0) == is_committed
    elif not is_committed:
        step.run_on(model)
    assert count_added_events(model) == step.apply_to(acknowledged)
    return is_committed


def kill_writers(kill_count):
    ModelService.warm_up = lambda *_: None  # The server's threads would not survive a fork.
    Estimator.save = save_with_flag
    gt.load(directory, **RUN_OPTIONS).partial_fit(Step("observe", build_events(1)).rows)  # Loads the training code.
    app, rng = create_app(directory, run=RunOptions(**RUN_OPTIONS)), random.Random(0)
    gc.freeze()  # Otherwise each child's collector copies all of the parent's memory.
    model, expected, counts, first = gt.attach(directory, **RUN_OPTIONS), Counter(), Counter(), 1
    for writer in itertools.islice(itertools.cycle(WRITERS), kill_count):
        # `forget` and `update` always save. The other writers alternate between rare saves and one for each batch.
        always_saves = writer in ("forget", "update")
        attached._MIN_LOG_BYTES = 1 << 20 if always_saves else SHORT_LOG_BYTES * (counts[writer] % 2)
        shared[:], delay = (first - 1, 0), rng.uniform(0, 0.03 if always_saves else 0.015)
        waits_for_save = attached._MIN_LOG_BYTES != SHORT_LOG_BYTES
        kill_child = partial(kill_after_delay, first=first, delay=delay, waits_for_save=waits_for_save)
        if writer == "server":
            pid = post_until_killed(app, first, kill_child)
        else:
            kill_child(pid := fork_child(partial(run_steps, model, writer, first)))
        assert os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1]) == -signal.SIGKILL

        attached._MIN_LOG_BYTES, (last, was_saving) = SHORT_LOG_BYTES, shared.tolist()
        *steps, interrupted = (build_step(writer, first, number) for number in range(first, last + 2))
        for step in steps:
            expected = step.apply_to(expected)
        previous, model = model._model, gt.attach(directory, **RUN_OPTIONS)
        if any(step.method == "partial_fit" for step in steps):
            assert model.report.incremental_events > previous.report.incremental_events
        is_committed = check_interrupted_step(model, previous, interrupted, expected)
        expected, first = interrupted.apply_to(expected), last + 2
        counts.update(
            {writer: 1, f"{writer} while saving": was_saving, "committed, not acknowledged": int(is_committed)}
        )

    if model._model.ranker is None:  # On a slow disk, every update was killed before its save ended.
        model.partial_fit()
    # The final weights, with one ordered pass over the expected events.
    original.observe(Step("observe", expected).rows)
    online_state = OnlineState(original._model.online_state.event_store, model.network, 1)
    # Forgotten nodes keep their codes, so the two models number the ranker's items differently.
    ranker, ids = model._model.ranker, model._model.online_state.event_store.nodes.ids
    codes = [online_state.event_store.nodes.ids.index(ids[code]) for code in ranker.factors.nodes]
    ranker = ranker._replace(factors=ranker.factors._replace(nodes=np.array(codes, np.int32)))
    original._fitted = original._model._replace(online_state=online_state, ranker=ranker)
    models = gt.load(directory, **RUN_OPTIONS), original
    for horizon in (None, 0):
        scores = [model.recommend(["n1", "new1"], horizon=horizon)["score"] for model in models]
        np.testing.assert_allclose(*scores, atol=1e-4)
    print(json.dumps(counts))


def race_writers():
    def observe_batch(model, number):
        Step("observe", build_events(number), str(number)).run_on(model)

    def write_attached(numbers):
        model = gt.attach(directory, **RUN_OPTIONS)
        for number in (*numbers, *range(10)):  # Both attached writers send the first ten.
            observe_batch(model, number)

    def write_loaded(numbers):
        for number in numbers:
            while True:
                observe_batch(model := gt.load(directory, **RUN_OPTIONS), number)
                try:
                    model.save(directory)
                    break
                except gt.ModelFolderError as error:
                    if "Write conflict" not in str(error):
                        raise

    writers = [
        partial(write_attached, range(10, 25)),
        partial(write_attached, range(25, 40)),
        partial(write_loaded, range(40, 43)),
        partial(write_loaded, range(43, 45)),
    ]
    pids = list(map(fork_child, writers))
    assert [os.waitpid(pid, 0)[1] for pid in pids] == [0] * len(pids)
    assert count_added_events(gt.load(directory, **RUN_OPTIONS)) == sum(map(build_events, range(45)), Counter())


attached._MIN_LOG_BYTES, attached._LOG_FRACTION = SHORT_LOG_BYTES, 0
# Load the kernels of a rollback and a replay before forking.
warm_model = gt.load(directory, **RUN_OPTIONS)
for number in range(40):
    Step("observe", build_events(number - 1) | build_events(number)).run_on(warm_model)
if sys.argv[2] == "kill":
    kill_writers(int(sys.argv[3]))
else:
    race_writers()
