"""Measure the server's latency under concurrent reads and writes on loopback, and that of the same calls in Python."""

import argparse
import http.client
import json
import os
import re
import selectors
import shutil
import socket
import subprocess
import sys
import tempfile
import threading
import time
import uuid
from collections import Counter
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing, contextmanager
from pathlib import Path

import numpy as np
import pandas as pd
from harness.command_runner import GRAPHTIDE_COMMAND
from harness.event_streams import read_stream
from harness.timing import time_call

import graphtide as gt
from graphtide.data.readers.times import parse_time
from graphtide.data.times import format_time

ROUTE_PROBABILITIES = {"score": 0.3, "recommend": 0.3, "observe": 0.25, "embed": 0.1, "explain": 0.05}

type Request = tuple[str, dict]  # route and body


class RequestGenerator:
    """Generates requests with the model's node ids and column names. Each event is one minimum time gap later."""

    def __init__(self, model) -> None:
        self.encoding, self.rng = model.encoding, np.random.default_rng(0)
        _, _, self.relation = model.last_event
        self.sources, self.destinations = (
            model.embed(node_type=node_type)["node"].to_numpy() for node_type in self.relation[::2]
        )
        self.time = parse_time(model.status.last_time, self.encoding.table.clock)

    def sample_requests(self, request_count: int) -> list[Request]:
        routes = self.rng.choice(list(ROUTE_PROBABILITIES), request_count, p=list(ROUTE_PROBABILITIES.values()))
        return [(route, self.build_body(route)) for route in routes.tolist()]

    def build_body(self, route: str) -> dict:
        table, (src_type, event_type, dst_type) = self.encoding.table, self.relation
        columns, src, dst = table.columns, self.rng.choice(self.sources), self.rng.choice(self.destinations)
        names = columns.src, columns.dst, columns.type, columns.src_type_column, columns.dst_type_column
        pair = {
            name: value for name, value in zip(names, (src, dst, event_type, src_type, dst_type), strict=True) if name
        }
        if route == "observe":
            self.time += self.encoding.shortest_gap
            timestamp = {columns.time: format_time(self.time, table.clock)}
            # Concurrent clients reorder the requests, so some events arrive late.
            return {"events": [pair | timestamp | dict.fromkeys(columns.features)], "skip_late": True}
        return {
            "score": {"pairs": [pair | {columns.dst: node} for node in self.rng.choice(self.destinations, 10)]},
            "recommend": {"nodes": [src], "k": 10, "type": event_type},
            "embed": {"nodes": [src], "node_type": src_type},
            "explain": {"src": src, "dst": dst, "type": event_type},
        }[route]


@contextmanager
def run_server(model_directory: Path, thread_count: int | None, reader_count: int = 0) -> Iterator[str]:
    """Start `graphtide serve` on a free port, and yield its address."""
    command = [*GRAPHTIDE_COMMAND, "serve", str(model_directory), "--port", "0", f"--readers={reader_count}"]
    command += [f"--threads={thread_count}"] if thread_count else []
    environment = {name: value for name, value in os.environ.items() if name != "GRAPHTIDE_TOKEN"}
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True, env=environment) as server:
        try:
            while not (match := re.search(r"at http://([\d.:]+)", line := server.stderr.readline())):
                sys.stderr.write(line or sys.exit("The server exited before printing its address."))
            threading.Thread(target=sys.stderr.writelines, args=(server.stderr,), daemon=True).start()
            yield match[1]
        finally:
            server.terminate()


def post_request(connection: http.client.HTTPConnection, route: str, body: dict) -> tuple[int, bytes]:
    headers = {"Content-Type": "application/json", "Idempotency-Key": uuid.uuid4().hex}
    connection.request("POST", f"/{route}", json.dumps(body), headers)
    response = connection.getresponse()
    return response.status, response.read()


def measure_http_requests(address: str, requests: list[Request], client_count: int) -> pd.DataFrame:
    """Return one row per request. Each client sends the next pending request as soon as it has a response."""
    pending_requests = iter(requests)

    def run_client(_: int) -> list[tuple]:
        rows = []
        with closing(http.client.HTTPConnection(address)) as connection:
            for route, body in pending_requests:
                seconds, (status, content) = time_call(post_request, connection, route, body)
                accepted_count = json.loads(content)["events"] if (route, status) == ("observe", 200) else 0
                rows.append((route, 1000 * seconds, status, accepted_count))
        return rows

    with ThreadPoolExecutor(client_count) as pool:
        rows = [row for client_rows in pool.map(run_client, range(client_count)) for row in client_rows]
    return pd.DataFrame(rows, columns=["route", "ms", "status", "accepted_count"])


def measure_recommend_load(address: str, bodies: list[dict], client_count: int) -> pd.DataFrame:
    """Like `measure_http_requests`, from one thread on raw sockets, so that the clients leave the CPU to the server."""
    header = f"POST /recommend HTTP/1.1\r\nHost: {address}\r\nContent-Type: application/json\r\nContent-Length: "
    messages = [f"{header}{len(body)}\r\n\r\n{body}".encode() for body in map(json.dumps, bodies)]
    rows, (host, port) = [], address.split(":")
    with selectors.DefaultSelector() as selector, ExitStack() as stack:

        def send_next(connection: socket.socket) -> None:
            if messages:
                selector.modify(connection, selectors.EVENT_READ, (time.perf_counter(), bytearray()))
                connection.sendall(messages.pop())

        for _ in range(client_count):
            connection = stack.enter_context(socket.create_connection((host, int(port))))
            selector.register(connection, selectors.EVENT_READ)
            send_next(connection)
        while len(rows) < len(bodies):
            for (connection, _, _, (start_time, response)), _ in selector.select():
                response += connection.recv(1 << 16) or sys.exit("The server closed a connection.")
                match = re.match(rb"HTTP/1.1 (\d+).*?content-length: (\d+).*?\r\n\r\n", response, re.DOTALL)
                if match and len(response) == match.end() + int(match[2]):
                    rows.append((1000 * (time.perf_counter() - start_time), int(match[1])))
                    send_next(connection)
    return pd.DataFrame(rows, columns=["ms", "status"])


def measure_python_calls(model, requests: list[Request]) -> pd.DataFrame:
    rows = [(route, 1000 * time_call(getattr(model, route), **body)[0]) for route, body in requests]
    return pd.DataFrame(rows, columns=["route", "ms"])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", type=Path, help="a link model to copy; by default one is trained on mathoverflow")
    parser.add_argument("--clients", type=int, default=8)
    parser.add_argument("--requests", type=int, default=250, help="per client")
    parser.add_argument("--recommendations", type=int, default=10_000, help="requests of the /recommend load test")
    parser.add_argument("--readers", type=int, default=0)
    parser.add_argument("--threads", type=int, help="by default the server chooses")
    options = parser.parse_args()

    with tempfile.TemporaryDirectory() as directory:
        model_directory = Path(directory, "model")
        if options.model:
            shutil.copytree(options.model, model_directory)
        else:
            gt.LinkPredictor(epochs=1, progress=True).fit(read_stream("mathoverflow")).save(model_directory)
        model = gt.attach(model_directory, threads=options.threads)
        generator = RequestGenerator(model)
        measure_python_calls(model, generator.sample_requests(50))  # warm-up
        python_run = measure_python_calls(model, generator.sample_requests(options.requests))
        initial_event_count = model.status.events
        serial_requests = generator.sample_requests(options.requests)
        concurrent_requests = generator.sample_requests(options.clients * options.requests)
        bodies = [generator.build_body("recommend") for _ in range(options.recommendations)]
        with run_server(model_directory, options.threads, options.readers) as address:
            load_seconds, load_run = time_call(measure_recommend_load, address, bodies, options.clients)
            serial_run = measure_http_requests(address, serial_requests, 1)
            seconds, concurrent_run = time_call(measure_http_requests, address, concurrent_requests, options.clients)
        stored_count = model.status.events - initial_event_count

    runs = {"Python": python_run, "1 client": serial_run, f"{options.clients} clients": concurrent_run}
    percentiles = {
        (name, f"p{percentile}"): run.groupby("route")["ms"].quantile(percentile / 100)
        for name, run in runs.items()
        for percentile in (50, 99)
    }
    responses = pd.concat([serial_run, concurrent_run])
    accepted_count = responses["accepted_count"].sum()
    late_count = ((responses["route"] == "observe") & (responses["accepted_count"] == 0)).sum()
    print("Latency, ms", pd.DataFrame(percentiles).round(1), sep="\n")
    print(f"{len(concurrent_run) / seconds:,.0f} requests/s. Statuses: {dict(Counter(responses['status'].tolist()))}")
    print(f"Events: {accepted_count:,} acknowledged, {stored_count:,} on disk, {late_count:,} skipped as late.")
    p50, p99 = load_run["ms"].quantile([0.5, 0.99])
    print(f"Only /recommend: {len(load_run) / load_seconds:,.0f} requests/s, p50 {p50:.1f} ms, p99 {p99:.1f} ms.")
    sys.exit(bool((pd.concat([responses, load_run])["status"] != 200).any() or stored_count != accepted_count))


if __name__ == "__main__":
    main()
