"""The server, through real connections on loopback."""

import asyncio
import errno
import http.client
import json
import multiprocessing
import os
import shutil
import socket
import subprocess
import sys
import threading
import time
import weakref
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing, contextmanager
from pathlib import Path
from queue import Queue

import httpx
import numpy as np
import pandas as pd
import pytest
from prometheus_client.parser import text_string_to_metric_families

import graphtide as gt
from graphtide.cli import main, serve
from graphtide.errors import format_option
from graphtide.links.attached import AttachedPredictor
from graphtide.links.data.event_store import EventStore
from graphtide.runtime.options import RunOptions
from graphtide.server import limits
from graphtide.server.app import create_app
from graphtide.server.recommendation import recommender
from graphtide.server.recommendation.batching import MicroBatcher
from graphtide.server.recommendation.recommender import _answer_batches, _recommend_batch
from graphtide.server.sockets import bind_socket, create_server
from graphtide.storage.model_directory import get_file_lock

from simulated import FEATURES, build_roads, simulate_messages, simulate_people, simulate_sensors

SAVED = Path(__file__).parents[1] / "saved/format-1"
JSON_HEADERS = {"Content-Type": "application/json"}
PAIR = {"user": "n1", "item": "n2", "action": "call"}
EVENT = PAIR | {"when": "2023-11-16", "price": 1.5}
TIMEOUT_SECONDS = 60


@contextmanager
def run_server(directory, token=None, reader_count=0):
    with bind_socket("127.0.0.1", 0, token) as listener:
        server, url = create_server(create_app(directory, token, RunOptions(threads=1), reader_count), listener)
        thread = threading.Thread(target=server.run, args=([listener],))
        thread.start()
        try:
            with httpx.Client(base_url=url, trust_env=False, verify=False, timeout=120) as client:
                yield client
        finally:
            server.should_exit = True
            thread.join()


@pytest.fixture(scope="module")
def original_directory(tmp_path_factory):
    """A link model whose users and items share ids, with custom column names."""
    frame = simulate_messages(300, node_count=12).set_axis(
        ["user", "item", "when", "action", "price", "channel"], axis=1
    )
    frame["when"] = pd.to_datetime(frame["when"], unit="s")
    names = {"src": "user", "dst": "item", "time": "when", "type": "action", "src_type": "user", "dst_type": "item"}
    directory = tmp_path_factory.mktemp("shop")
    gt.LinkPredictor(epochs=1, threads=1).fit(gt.read_events(frame, features=["price"], **names)).save(directory)
    return directory


@pytest.fixture(scope="module")
def model_directory(original_directory, tmp_path_factory):
    """The copy that `client` serves, which keeps the events of earlier tests."""
    return shutil.copytree(original_directory, tmp_path_factory.mktemp("shared") / "shop")


@pytest.fixture
def fresh_directory(original_directory, tmp_path):
    return shutil.copytree(original_directory, tmp_path / "shop")


@pytest.fixture
def fresh_client(fresh_directory):
    with run_server(fresh_directory) as client:
        yield client


@pytest.fixture(scope="module")
def clients(model_directory):
    with ExitStack() as stack:
        directories = {"links": model_directory, "forecasts": SAVED / "forecasts", "classes": SAVED / "classes"}
        yield {kind: stack.enter_context(run_server(directory)) for kind, directory in directories.items()}


@pytest.fixture
def client(clients):
    return clients["links"]


def post_json(client, path, status=200, key=None, **body):
    response = client.post(
        path, content=json.dumps(body), headers=JSON_HEADERS | ({"Idempotency-Key": key} if key else {})
    )
    assert response.status_code == status, response.text
    return response.json() if status == 200 else response.json()["detail"]


def get_event_count(client):
    return client.get("/health").json()["events"]


def get_metrics(client):
    """Each sample's value, by its name without the prefix and by its label values."""
    response = client.get("/metrics")
    assert response.headers["content-type"].startswith("text/plain; version=0.0.4")
    samples = [sample for family in text_string_to_metric_families(response.text) for sample in family.samples]
    return {(name.removeprefix("graphtide_"), *labels.values()): value for name, labels, value, *_ in samples}


def get_openapi_examples(client):
    api = client.get("/openapi.json").json()
    for path, methods in api["paths"].items():
        if "post" in methods:
            name = methods["post"]["requestBody"]["content"]["application/json"]["schema"]["$ref"].split("/")[-1]
            yield path, api["components"]["schemas"][name]["examples"][0]


@pytest.mark.parametrize("kind", ["links", "forecasts", "classes"])
def test_the_documented_examples_work(clients, kind):
    for path, example in get_openapi_examples(clients[kind]):
        post_json(clients[kind], path, **example)
    assert clients[kind].get("/health").json()["kind"] == kind
    assert clients[kind].get("/docs").status_code == 200


def test_the_schemas_name_the_models_columns(client):
    schemas = client.get("/openapi.json").json()["components"]["schemas"]
    assert set(schemas["ObserveRequest"]["properties"]["events"]["items"]["properties"]) == set(EVENT)


def test_link_responses_match_the_library(client, model_directory):
    post_json(client, "/observe", events=[EVENT])
    model, pairs = gt.load(model_directory), [PAIR, PAIR | {"item": "unseen"}]
    assert post_json(client, "/score", pairs=pairs)["scores"] == pytest.approx(model.score(pairs)["score"], abs=1e-5)
    recommended = pd.DataFrame(post_json(client, "/recommend", nodes=["n1", "who"], k=3)["recommendations"])
    pd.testing.assert_frame_equal(recommended, model.recommend(["n1", "who"], 3), check_dtype=False, atol=1e-5)
    (embedded,) = post_json(client, "/embed", nodes=["n1"], node_type="item")["embeddings"]
    assert embedded["vector"] == pytest.approx(model.embed("n1", node_type="item").iloc[0, 3:].tolist(), abs=1e-5)
    explained = post_json(client, "/explain", src="n1", dst="n2", type="call")
    assert explained["score"] == pytest.approx(model.explain("n1", "n2", type="call").score, abs=1e-5)


@pytest.mark.parametrize("kind", ["forecasts", "classes"])
def test_predictions_match_the_library(clients, kind):
    actual, expected = (
        pd.DataFrame(post_json(clients[kind], "/predict")["predictions"]),
        gt.load(SAVED / kind).predict(),
    )
    pd.testing.assert_frame_equal(actual.astype(expected.dtypes), expected, atol=1e-5)


def test_ids_round_trip_through_json(client):
    ids = [2**53 + 1, 2**53, 2**64 + 1, "007", 7, "NA", "é\U0001f30a"]
    for subset in (ids[:2], ids):
        post_json(client, "/observe", events=[EVENT | {"user": id} for id in subset])
        rows = post_json(client, "/recommend", nodes=subset, k=1)["recommendations"]
        assert [(row["src"], row["cold_start"]) for row in rows] == [(str(id), False) for id in subset]
    assert post_json(client, "/explain", src="007", dst="n2", type="call")["events"] == 1


def test_items_that_arrive_during_a_batch_share_the_next_one():
    batches = []

    has_started, may_finish = threading.Event(), threading.Event()

    def run_batch(key, items):
        batches.append((key, items.copy()))
        has_started.set()
        assert may_finish.wait(TIMEOUT_SECONDS)
        return [key * item for item in items]

    async def submit_items():
        with ThreadPoolExecutor(1) as executor:
            batcher = MicroBatcher(run_batch, executor, 1)
            futures = [batcher.submit("a", 1, 1 / 32)]
            assert has_started.wait(TIMEOUT_SECONDS)
            for key, item in [("a", 2), ("b", 3), *(("a", item) for item in range(4, 37)), (None, 0)]:
                futures.append(batcher.submit(key, item, 1 / 32))
            futures.pop(1).cancel()  # A client disconnects.
            may_finish.set()
            with pytest.raises(TypeError):
                await futures.pop()
            return await asyncio.gather(*futures)

    assert asyncio.run(submit_items()) == ["a", "bbb", *("a" * item for item in range(4, 37))]
    assert batches == [("a", [1]), ("a", [2, *range(4, 35)]), ("b", [3]), ("a", [35, 36]), (None, [0])]


def test_a_burst_of_items_is_split_among_the_threads():
    may_start, barrier = threading.Event(), threading.Barrier(2, timeout=TIMEOUT_SECONDS)

    def run_batch(_, items):
        barrier.wait()
        return [items] * len(items)

    async def submit_items():
        with ThreadPoolExecutor(2, initializer=may_start.wait) as executor:
            batcher = MicroBatcher(run_batch, executor, 2)
            futures = [batcher.submit("a", item, 0.1) for item in range(5)]
            may_start.set()
            return await asyncio.gather(*futures)

    assert asyncio.run(submit_items()) == [[0, 1, 2]] * 3 + [[3, 4]] * 2


@pytest.mark.parametrize("horizon", [None, 0])
def test_each_request_of_a_batch_gets_its_own_result(model_directory, horizon):
    model, node_lists = gt.attach(model_directory), [["n1", "n2"], [" n3 ", 7], [""], ["n1"]]
    results = _recommend_batch(model, (3, None, None, False, None, horizon, False), node_lists)
    assert isinstance(results.pop(2), gt.InputError)
    del node_lists[2]
    for batch in (results, _recommend_batch(model, (3, None, None, False, None, horizon, False), node_lists)):
        for nodes, result in zip(node_lists, batch, strict=True):
            actual, expected = (
                pd.DataFrame(json.loads(result)["recommendations"]),
                model.recommend(nodes, 3, horizon=horizon),
            )
            pd.testing.assert_frame_equal(actual, expected, check_dtype=False, atol=1e-4)


def test_a_reader_sees_acknowledged_writes_and_is_replaced_if_it_exits(fresh_directory):
    other_processes = set(multiprocessing.active_children())
    with run_server(fresh_directory, reader_count=1) as client:
        (reader,) = set(multiprocessing.active_children()) - other_processes
        assert post_json(client, "/recommend", nodes=["visitor"])["recommendations"][0]["cold_start"]
        post_json(client, "/observe", events=[EVENT | {"user": "visitor"}])
        rows = post_json(client, "/recommend", nodes=["visitor"])["recommendations"]
        assert [row["dst"] for row in rows] == gt.load(fresh_directory).recommend("visitor")["dst"].tolist()
        assert not rows[0]["cold_start"]
        assert "no event type 'absent'" in post_json(client, "/recommend", 422, nodes=["n1"], type="absent")
        reader.kill()
        reader.join()
        assert len(post_json(client, "/recommend", nodes=["visitor"])["recommendations"]) == len(rows)
        (replacement,) = set(multiprocessing.active_children()) - other_processes
        replacement.kill()
    with pytest.raises(gt.InputError, match="applies only to link models"):
        create_app(SAVED / "classes", reader_count=1)


def test_an_idle_reader_releases_forgotten_events(fresh_directory, monkeypatch):
    monkeypatch.setattr(recommender, "_IDLE_SYNC_SECONDS", 0.01)
    model, (connection, reader_connection) = gt.attach(fresh_directory), multiprocessing.Pipe()
    store = weakref.ref(model._model.online_state.event_store)
    with reader_connection, ThreadPoolExecutor(1) as pool, connection:
        pool.submit(_answer_batches, reader_connection, model)
        connection.send(((3, None, None, False, None, None, False), [["n1"]]))
        connection.recv()
        gt.attach(fresh_directory).forget(node="n1", node_type="user")
        deadline = time.monotonic() + TIMEOUT_SECONDS
        while store() is not None:
            assert time.monotonic() < deadline
            time.sleep(0.01)
    assert model._model.online_state.event_store.nodes.find_node_types("n1") == ["item"]


@pytest.mark.parametrize("horizon", [None, 0])
def test_parallel_batches_read_one_version_during_writes(fresh_directory, horizon):
    model, reference = gt.attach(fresh_directory, threads=1), gt.load(fresh_directory, threads=1)
    batches = [[EVENT | {"item": f"n{index}", "when": f"2023-11-{16 + index}"}] for index in range(5)]
    versions, written_count = [], 0
    for batch in [*batches, None]:
        versions.append(reference.recommend("n1", 5, horizon=horizon)["score"].to_numpy())
        if batch:
            reference.observe(batch)

    def check_lists():
        while (first_version := written_count) < len(batches):
            (result,) = _recommend_batch(model, (5, None, None, False, None, horizon, False), [["n1"]])
            scores = [row["score"] for row in json.loads(result)["recommendations"]]
            assert any(np.allclose(scores, expected, atol=1e-4) for expected in versions[first_version:])

    with ThreadPoolExecutor(3) as pool:
        futures = [pool.submit(check_lists) for _ in range(3)]
        try:
            for batch in batches:
                model.observe(batch)
                written_count += 1
        finally:
            written_count = len(batches)
        for future in futures:
            future.result()


def test_a_body_in_several_chunks_gets_the_same_lists(client):
    chunks = [b'{"nodes": ["n1"],', b" " * (1 << 20), b'"k": 3}']
    response = client.post("/recommend", content=iter(chunks), headers=JSON_HEADERS)
    assert response.json() == post_json(client, "/recommend", nodes=["n1"], k=3)


def test_concurrent_retries_count_once(client, model_directory):
    def send_batch(index):
        post_json(client, "/score", pairs=[PAIR])
        return post_json(client, "/observe", key=f"batch {index // 4}", events=[EVENT] * 2)

    before = get_event_count(client)
    with ThreadPoolExecutor(8) as pool:
        responses = list(pool.map(send_batch, range(32)))
    assert sum(bool(response["repeated"]) for response in responses) == 24
    assert get_event_count(client) == gt.load(model_directory).status.events == before + 16


def test_a_retry_without_a_key_counts_once(client):
    before, events = get_event_count(client), [EVENT | {"user": "retried"}] * 2
    first, retry = (post_json(client, "/observe", events=events) for _ in range(2))
    assert (first["events"], retry["events"], retry["duplicates"]) == (2, 0, 2)
    assert get_event_count(client) == before + 2


def test_a_key_that_is_reused_for_other_events_is_rejected(client):
    post_json(client, "/observe", key="reused", events=[EVENT])
    before = get_event_count(client)
    for events in ([EVENT | {"user": "other"}], [EVENT | {"price": 2}], [EVENT] * 2):
        assert "'reused' was used for other events" in post_json(client, "/observe", 422, key="reused", events=events)
    assert get_event_count(client) == before


def test_forget_undoes_observe(fresh_client, fresh_directory):
    client, expected = (
        fresh_client,
        (fresh_client.get("/health").json(), post_json(fresh_client, "/score", pairs=[PAIR])),
    )
    events = [EVENT | {"user": "visitor", "order": 1}, EVENT | {"user": "visitor", "order": 2, "when": "2023-11-15"}]
    for selector in (
        {"node": ["visitor"], "node_type": "user"},
        {"events": events},
        {"events": [event | {"price": 9} for event in events], "event_id": "order"},
        {"batch": "week 1"},
    ):
        assert post_json(client, "/observe", key=selector.get("batch"), events=events, event_id="order")["events"] == 2
        assert post_json(client, "/forget", **selector) == {
            "events": 2,
            "nodes": 1,
            "trained_events": 0,
            "unmatched": 0,
        }
        assert client.get("/health").json() == expected[0]
        assert post_json(client, "/score", pairs=[PAIR])["scores"] == pytest.approx(expected[1]["scores"], abs=1e-5)
    assert gt.load(fresh_directory).status.events == 300
    assert "exactly one of events, node, batch" in post_json(client, "/forget", 422)
    assert "Give node_type" in post_json(client, "/forget", 422, node=["n1"])


def test_an_event_id_replaces_the_stored_event(client):
    results = [
        post_json(client, "/observe", events=[EVENT | {"order": "a", "price": price}], event_id="order")
        for price in (3, 3, 4)
    ]
    counts = [(result["events"], result["duplicates"], result["replaced"]) for result in results]
    assert counts == [(1, 0, 0), (0, 1, 0), (1, 0, 1)]


def test_observe_takes_a_node_table(tmp_path):
    log, people = simulate_messages(200), simulate_people()
    model = gt.LinkPredictor(epochs=1, threads=1).fit(gt.read_events(log, node_table=people, **FEATURES))
    model.save(tmp_path)
    events = [{"src": "new", "dst": "n1", "time": int(log["time"].max()), "type": "call", "price": 1, "channel": "web"}]
    person = {"node": "new", "age": 30, "city": "Oslo"}
    model.observe(events, node_table=[person])
    with run_server(tmp_path) as client:
        misspelt = [person, {"node": "n2", "aeg": 1, "city": "Oslo"}]
        error = post_json(client, "/observe", 422, events=events, node_table=misspelt)
        assert error.startswith("node_table, row 2: the key 'age' is missing")
        assert post_json(client, "/observe", events=events, node_table=[person])["node_features"] == 1
        (embedded,) = post_json(client, "/embed", nodes=["new"])["embeddings"]
    assert embedded["vector"] == pytest.approx(model.embed("new").filter(like="z").iloc[0].tolist(), abs=1e-5)


def test_score_flags_an_id_of_another_node_type(tmp_path):
    log = simulate_messages(200).assign(dst=lambda frame: "item " + frame["dst"])
    gt.LinkPredictor(epochs=1, threads=1).fit(gt.read_events(log, src_type="user", dst_type="item")).save(tmp_path)
    pairs = [{"src": "n1", "dst": dst, "score": 1, "type_mismatch": True} for dst in ("item n2", "n2", "unseen")]
    with run_server(tmp_path) as client:
        assert post_json(client, "/score", pairs=pairs, type="call")["type_mismatch"] == [False, True, False]
        assert list(post_json(client, "/score", pairs=pairs[:1], type="call")) == ["scores"]


def assert_misspelt_keys_are_rejected(client, path, field, row, keys, **options):
    for key in keys:
        for typo, valid_counts in ((f"{key}x", (0, 1)), ("unrelated", (1,))):
            misspelt = {typo if name == key else name: value for name, value in row.items()}
            for valid_count in valid_counts:
                error = post_json(client, path, 422, **{field: [row] * valid_count + [misspelt]}, **options)
                assert error.startswith(f"{field}, row {valid_count + 1}: the key {key!r} is missing.")
                assert (f"Rename {typo!r}" in error) == (typo != "unrelated")


def test_a_misspelt_key_is_rejected_by_every_link_route(client):
    before, event = client.get("/health").json(), EVENT | {"order": 1}
    for path in ("/observe", "/forget"):
        assert_misspelt_keys_are_rejected(client, path, "events", event, event, event_id="order")
        for key in EVENT:
            row = {"unrelated" if name == key else name: value for name, value in EVENT.items()}
            assert repr(key) in post_json(client, path, 422, events=[row])
    assert_misspelt_keys_are_rejected(client, "/score", "pairs", EVENT, [*PAIR, "when"])
    other_case = {name.title(): value for name, value in EVENT.items()}
    assert "row 2: the key 'user'" in post_json(client, "/observe", 422, events=[EVENT, other_case])
    assert client.get("/health").json() == before


@pytest.mark.parametrize("kind", ["forecasts", "classes"])
def test_a_misspelt_key_is_rejected_by_predict(clients, kind):
    path = "/predict"
    example = dict(get_openapi_examples(clients[kind]))[path]
    assert example
    for field, (row,) in example.items():
        assert_misspelt_keys_are_rejected(clients[kind], path, field, row, row)


def test_a_forecast_is_explained(clients):
    prediction = post_json(clients["forecasts"], "/predict")["predictions"][0]
    explanation = post_json(clients["forecasts"], "/explain", node=prediction["node"])
    assert explanation["forecast"] == prediction[explanation["target"]]
    assert explanation["inputs"]
    assert "no node 'absent'" in post_json(clients["forecasts"], "/explain", 422, node="absent")


def test_nulls_extra_keys_and_default_names_are_accepted(client):
    event = EVENT | {"user": "sparse"}
    events = [event | {"price": None}, event | {"user": None}, event | {"prices": 2, "note": "gift"}]
    result = post_json(client, "/observe", events=events)
    assert (result["events"], result["left_out"]) == (2, 1)
    renamed = {"src": "renamed", "dst": "n2", "time": EVENT["when"], "Action": "call", "price": 1}
    assert post_json(client, "/observe", events=[renamed])["events"] == 1
    post_json(client, "/score", pairs=[PAIR | {"when_sent": 1}, PAIR])
    post_json(client, "/score", pairs=[PAIR | {"then": 1}], at="2024-01-01")


def test_wide_readings_may_omit_nodes(tmp_path):
    wide = simulate_sensors(40).pivot(index="time", columns="node", values="speed").reset_index()
    snapshots = gt.read_snapshots(wide[:-2], build_roads(), format="wide", columns=["speed"])
    gt.NodeRegressor(window=3, epochs=1, threads=1).fit(snapshots, "speed").save(tmp_path)
    first, second = wide[-2:].astype({"time": str}).to_dict("records")
    del second["s1"]
    with run_server(tmp_path) as client:
        assert post_json(client, "/predict", readings=[first, second])["predictions"]
        assert_misspelt_keys_are_rejected(client, "/predict", "readings", first, ["time"])


def test_warm_up_adds_a_block_of_events_to_a_copy(fresh_directory, monkeypatch):
    model, batch_sizes, add_batch = gt.attach(fresh_directory), [], EventStore.add_batch
    block_size = model.network.settings.block_size
    model.observe([EVENT | {"price": None}] * block_size)  # These equal the example event.
    expected = gt.load(fresh_directory).status

    def record_batch(store, batch):
        batch_sizes.append(batch.log.size)
        add_batch(store, batch)

    model.save(fresh_directory)
    manifest = (fresh_directory / "graphtide.json").read_bytes()
    monkeypatch.setattr(EventStore, "add_batch", record_batch)
    with run_server(fresh_directory) as client:
        assert client.get("/health").json() == dict(expected) | {"kind": "links"}
    assert batch_sizes == [block_size]
    assert (fresh_directory / "graphtide.json").read_bytes() == manifest


def test_a_write_that_waits_for_the_directory_lock_blocks_no_read(fresh_client, fresh_directory, monkeypatch):
    client, expected = fresh_client, post_json(fresh_client, "/score", pairs=[PAIR])
    has_started, observe = threading.Event(), AttachedPredictor.observe
    monkeypatch.setattr(AttachedPredictor, "observe", lambda *a, **k: has_started.set() or observe(*a, **k))
    with ThreadPoolExecutor(1) as pool:
        with get_file_lock(fresh_directory):
            write = pool.submit(post_json, client, "/observe", events=[EVENT])
            assert has_started.wait(TIMEOUT_SECONDS)
            assert post_json(client, "/score", pairs=[PAIR]) == expected
            assert get_event_count(client) == get_metrics(client)["events",] == 300
            assert not write.done()
        assert write.result()["events"] == 1
    assert get_event_count(client) == 301


def test_health_does_not_wait_for_a_query(fresh_client, fresh_directory, monkeypatch):
    has_started, may_finish = threading.Event(), threading.Event()

    def block_query(*_):
        has_started.set()
        assert may_finish.wait(TIMEOUT_SECONDS)
        raise gt.InputError("The query has finished.")

    monkeypatch.setattr("graphtide.links.predictor.embed_nodes", block_query)
    with ThreadPoolExecutor(1) as pool:
        query = pool.submit(post_json, fresh_client, "/embed", 422, nodes=["n1"])
        assert has_started.wait(TIMEOUT_SECONDS)
        assert get_event_count(fresh_client) == 300
        gt.attach(fresh_directory).observe([EVENT])  # Applying another writer's event must wait for the query.
        assert get_event_count(fresh_client) == get_metrics(fresh_client)["events",] == 300
        may_finish.set()
        assert query.result() == "The query has finished."
    post_json(fresh_client, "/score", pairs=[PAIR])
    assert get_event_count(fresh_client) == 301


# `graphtide update`, which pauses in its training until stdin is closed.
PAUSED_UPDATE = """
import sys
from graphtide.cli import main
from graphtide.links import predictor

def train_after_pause(*arguments, train=predictor.train_incrementally):
    print("training", flush=True)
    sys.stdin.read()
    return train(*arguments)

predictor.train_incrementally = train_after_pause
sys.exit(main(["update", sys.argv[1], "--threads", "1"]))
"""


def test_the_server_reads_and_writes_during_an_update(fresh_client, fresh_directory):
    client, scores = fresh_client, []
    post_json(client, "/observe", events=[EVENT | {"user": f"n{index}"} for index in range(10)])
    command = [sys.executable, "-c", PAUSED_UPDATE, fresh_directory]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as update:
        assert update.stdout.readline() == "training\n"
        assert post_json(client, "/observe", events=[EVENT | {"when": "2023-11-15"}])["out_of_order"] == 1
        (old_score,) = post_json(client, "/score", pairs=[PAIR])["scores"]
        update.stdin.close()
        while update.poll() is None:
            scores += post_json(client, "/score", pairs=[PAIR])["scores"]
            assert get_event_count(client) == 311
        assert (update.returncode, update.stdout.read().startswith("Trained on 10 ")) == (0, True)
    scores += post_json(client, "/score", pairs=[PAIR])["scores"]
    (new_score,) = gt.load(fresh_directory).score([PAIR])["score"]
    assert new_score != pytest.approx(old_score, abs=1e-4)
    first_new = next(index for index, score in enumerate(scores) if abs(score - old_score) > 1e-5)
    assert scores[first_new:] == pytest.approx([new_score] * (len(scores) - first_new), abs=1e-5)
    assert client.get("/health").json().items() >= {"events": 311, "trained_events": 310}.items()


def test_a_node_server_answers_while_the_directory_is_locked_but_starts_afterwards(tmp_path):
    directory = shutil.copytree(SAVED / "classes", tmp_path / "model")
    with run_server(directory) as client, ThreadPoolExecutor(1) as pool:
        with get_file_lock(directory):
            startup = pool.submit(create_app, directory)
            assert post_json(client, "/predict")["predictions"]
            assert client.get("/health").json()["nodes"] == get_metrics(client)["nodes",]
            assert not startup.done()
        startup.result(TIMEOUT_SECONDS)


def test_metrics_count_requests_and_events(fresh_client, fresh_directory):
    client, late, deferred = fresh_client, EVENT | {"when": "2023-11-15"}, EVENT | {"when": "2033-11-16"}
    post_json(client, "/observe", events=[EVENT, late, deferred])
    post_json(client, "/observe", events=[EVENT, late | {"price": 2}], skip_late=True)
    for _ in range(2):
        post_json(client, "/observe", key="retried", events=[EVENT | {"user": "visitor"}])
    post_json(client, "/forget", batch="retried")
    post_json(client, "/score", 422, pairs=[])
    assert client.get("/private-path?private-query").status_code == 404
    assert client.request("PATCH", "/score").status_code == 405
    gt.attach(fresh_directory).observe([EVENT | {"price": 7}])
    post_json(client, "/score", pairs=[PAIR])
    metrics = get_metrics(client)
    expected = {
        ("requests_total", "/observe", "200"): 4,
        ("requests_total", "/score", "422"): 1,
        ("requests_total", "other", "404"): 1,
        ("request_duration_seconds_count", "/score"): 3,
        ("request_duration_seconds_bucket", "+Inf", "/observe"): 4,
        ("events",): 304,
        ("nodes",): 24,
        ("untrained_events",): 4,
        ("deferred_events",): 1,
        ("last_event_timestamp_seconds",): pd.Timestamp(EVENT["when"]).timestamp(),
        ("observed_events_total",): 4,
        ("duplicate_events_total",): 2,
        ("late_events_total",): 2,
        ("forgotten_events_total",): 1,
    }
    assert {key: metrics.get(key) for key in expected} == expected
    assert not any(text in str(metrics) for text in ("private", "PATCH", "retried", "visitor"))
    (fresh_directory / "graphtide.json").unlink()
    assert client.get("/health").status_code == 503
    assert get_metrics(client)["requests_total", "/health", "503"] == 1


def test_non_finite_scores_become_null(client, monkeypatch):
    monkeypatch.setattr(AttachedPredictor, "score", lambda *_, **__: pd.DataFrame({"score": [np.nan, np.inf]}))
    assert post_json(client, "/score", pairs=[PAIR] * 2) == {"scores": [None, None]}


def test_strings_are_never_read_as_paths(clients, tmp_path):
    path, client = str(tmp_path / "events.csv"), clients["links"]
    pd.DataFrame([EVENT]).to_csv(path)
    query = f"sqlite:///{tmp_path}/events.db#SELECT 1"
    for table in (path, [path], [EVENT, path], query, [query]):
        assert "Input should be" in post_json(client, "/observe", 422, events=table)
        assert "Input should be" in post_json(client, "/observe", 422, events=[EVENT], node_table=table)
        assert "Input should be" in post_json(client, "/forget", 422, events=table)
        assert "Input should be" in post_json(client, "/score", 422, pairs=table)
        assert "Input should be" in post_json(clients["forecasts"], "/predict", 422, edges=table)
    assert post_json(client, "/recommend", nodes=["n1"], candidates=[path])["recommendations"][0]["dst"] == path


def test_invalid_input_returns_the_library_error_and_changes_nothing(client):
    before = get_event_count(client)
    assert "row 2" in post_json(client, "/observe", 422, events=[EVENT | {"user": "new"}, EVENT | {"when": "someday"}])
    assert "no event type 'fax'" in post_json(client, "/recommend", 422, nodes=["n1"], type="fax")
    assert "body.kk" in post_json(client, "/recommend", 422, nodes=["n1"], kk=3)
    assert "row 1: the key 'user' is missing" in post_json(client, "/score", 422, pairs=[{}, PAIR])
    assert "empty" in post_json(client, "/score", 422, pairs=[dict.fromkeys(PAIR), PAIR])
    for content in (b"", b"{", b"\xff", b"[" * 100_000, b"1" * 10_000, b"NaN"):
        assert client.post("/score", content=content, headers=JSON_HEADERS).status_code in (400, 422)
    assert get_event_count(client) == before


EDGE_VALUES = [
    None,
    True,
    "",
    "\0",
    "\ud800",
    -1,
    1.5,
    2**63 - 1,
    10**400,
    1e308,
    np.inf,
    np.nan,
    "9999-01-01",
    [],
    [{}],
    {},
]


@pytest.mark.parametrize("kind", ["links", "forecasts", "classes"])
def test_no_value_in_any_field_is_a_server_error(tmp_path, kind):
    failures = []
    with run_server(shutil.copytree(SAVED / kind, tmp_path / kind)) as client:
        for path, example in get_openapi_examples(client):
            options = {
                "/predict": ["start"],
                "/observe": ["event_id", "node_table"],
                "/forget": ["event_id", "node", "batch", "node_type"],
                "/recommend": ["at", "candidates", "node_type"],
            }
            bodies = [
                example | {field: edge_value}
                for field in (*example, *options.get(path, ["at"]))
                for edge_value in EDGE_VALUES
            ]
            for field, (first, *_) in ((field, value) for field, value in example.items() if isinstance(value, list)):
                rows = (
                    [first | {name: edge_value} for name in first for edge_value in EDGE_VALUES]
                    if isinstance(first, dict)
                    else EDGE_VALUES
                )
                bodies += [example | {field: [row]} for row in rows]
            for body in bodies:
                response = client.post(path, content=json.dumps(body), headers=JSON_HEADERS | {"Connection": "close"})
                if response.status_code >= 500:
                    failures.append((path, body))
    assert not failures


def test_requests_over_a_limit_are_rejected(client, clients):
    assert "10000" in post_json(client, "/score", 422, pairs=[PAIR] * (limits.MAX_ROWS + 1))
    assert "1000" in post_json(client, "/recommend", 422, nodes=["n1"], k=limits.MAX_K + 1)
    assert "255" in post_json(client, "/observe", 422, key="k" * 256, events=[EVENT])
    assert "cells" in post_json(client, "/score", 413, pairs=[{str(column): 1} for column in range(2000)])
    assert "pairs to score" in post_json(client, "/recommend", 413, nodes=["n1"] * 999, candidates=list(range(999)))
    distant_reading = {"node": "s1", "time": "2100-01-01", "speed": 1, "rain": 1}
    assert "snapshots" in post_json(clients["forecasts"], "/predict", 413, readings=[distant_reading])


@pytest.mark.parametrize("chunked", [False, True])
def test_oversized_body_is_rejected_before_it_is_complete(client, chunked):
    size = limits.MAX_BODY_BYTES + 1
    with closing(http.client.HTTPConnection(client.base_url.host, client.base_url.port, timeout=60)) as connection:
        framing = {"Transfer-Encoding": "chunked"} if chunked else {"Content-Length": str(size)}
        connection.request("POST", "/score", headers=JSON_HEADERS | framing)
        if chunked:
            connection.send(b"%x\r\n" % size + b" " * size)
        response = connection.getresponse()
        assert (response.status, "bytes" in json.loads(response.read())["detail"]) == (413, True)


def test_a_full_disk_is_507_and_the_retry_counts(client, monkeypatch):
    def raise_disk_full(_):
        raise OSError(errno.ENOSPC, "No space left on device")

    before = get_event_count(client)
    with monkeypatch.context() as patch:
        patch.setattr(os, "fsync", raise_disk_full)
        assert "free space" in post_json(client, "/observe", 507, key="full", events=[EVENT])
        assert get_event_count(client) == before
    assert post_json(client, "/observe", key="full", events=[EVENT])["events"] == 1


def test_dns_rebinding_and_cross_site_requests_are_rejected(client):
    for host in ("localhost:80", "[::1]:80", "127.0.0.1"):
        assert client.get("/health", headers={"Host": host}).status_code == 200
    for host in ("shop.example", "localhost.example:80", "127.0.0.1.example", ""):
        assert client.get("/health", headers={"Host": host}).status_code == 403
    for headers in ({}, {"Content-Type": "text/plain"}, {"Content-Type": "text/plain; application/json"}):
        assert client.post("/observe", content=json.dumps({"events": [EVENT]}), headers=headers).status_code == 415
    preflight = {"Origin": "http://shop.example", "Access-Control-Request-Method": "POST"}
    assert "access-control-allow-origin" not in client.options("/observe", headers=preflight).headers


def test_every_request_needs_the_token(model_directory):
    with run_server(model_directory, "secret") as client:
        for authorization in (b"", b"Bearer", b"Bearer secre", b"Basic secret", b"Bearer \xe9"):
            for path in ("/health", "/metrics", "/openapi.json", "/observe", "/forget"):
                assert client.get(path, headers={"Authorization": authorization}).status_code == 401
        assert client.get("/health", headers={"Authorization": "Bearer secret", "Host": "shop.example"}).is_success
        client.headers["Authorization"] = "Bearer secret"
        assert get_metrics(client)["requests_total", "/metrics", "401"] == 5


@pytest.fixture
def mock_sockets(monkeypatch):
    """No address is looked up or bound."""

    def raise_os_error(*_, **__):
        raise OSError("mocked")

    monkeypatch.delenv("GRAPHTIDE_TOKEN", raising=False)
    monkeypatch.setattr(socket, "getaddrinfo", raise_os_error)
    monkeypatch.setattr(socket, "socket", raise_os_error)


@pytest.mark.usefixtures("mock_sockets")
@pytest.mark.parametrize("host", ["0.0.0.0", "::", "", "192.0.2.1", "shop.example"])
def test_any_address_but_loopback_needs_a_token(host, tmp_path, monkeypatch, capsys):
    def get_error(*flags):
        assert main(["serve", "model", f"--host={host}", *flags]) == 1
        return capsys.readouterr().err

    assert "needs a token" in get_error()
    file = tmp_path / "token"
    assert "Cannot read" in get_error("--token-file", str(file))
    file.write_text("\n")
    assert "is empty" in get_error("--token-file", str(file))
    file.write_text("secret\n")
    assert "mocked" in get_error("--token-file", str(file))
    monkeypatch.setenv("GRAPHTIDE_TOKEN", "secret")
    assert "mocked" in get_error()


def test_port_in_use_error_names_the_flags(client, model_directory, capsys):
    assert main(["serve", str(model_directory), "--port", str(client.base_url.port)]) == 1
    assert "Give another --host or --port" in capsys.readouterr().err


def test_missing_server_dependencies_are_named(monkeypatch, capsys):
    monkeypatch.setattr(serve, "find_spec", lambda _: None)
    assert main(["serve", "model"]) == 1
    assert "pip install fastapi uvicorn" in capsys.readouterr().err


@pytest.fixture
def failing_recommend(monkeypatch):
    def raise_input_error(*_, **__):
        raise gt.InputError(f"{format_option('k')}, {format_option('nodes')}, {format_option('node_type', 'user')}")

    monkeypatch.setattr(gt.LinkPredictor, "recommend", raise_input_error)


@pytest.mark.usefixtures("failing_recommend")
def test_commands_name_flags_and_python_names_parameters(model_directory, capsys):
    assert main(["recommend", str(model_directory)]) == 1
    assert "-k, --nodes-from, --node-type user" in capsys.readouterr().err
    with pytest.raises(gt.InputError, match=r'^k, nodes, node_type="user"$'):
        gt.load(model_directory).recommend()


def test_requests_to_the_serve_command_name_json_keys(monkeypatch):
    servers = Queue()

    def record_server(app, listener):
        server, url = create_server(app, listener)
        servers.put((server, url))
        return server, url

    monkeypatch.delenv("GRAPHTIDE_TOKEN", raising=False)
    monkeypatch.setattr(serve, "create_server", record_server)
    monkeypatch.setattr(serve.gc, "freeze", lambda: None)
    with ThreadPoolExecutor(1) as pool:
        exit_code = pool.submit(main, ["serve", str(SAVED / "classes"), "--port", "0", "--threads", "1"])
        server, url = servers.get(timeout=300)
        try:
            with httpx.Client(base_url=url, trust_env=False, verify=False, timeout=120) as client:
                assert post_json(client, "/predict", 422, start=1).startswith("start does not apply")
        finally:
            server.should_exit = True
    assert exit_code.result() == 0
