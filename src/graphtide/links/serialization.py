"""The files of a link model: its events, nodes and stream state, and the records of its write-ahead log."""

import json
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import safetensors.numpy
import torch
from pydantic import BaseModel

from graphtide.data.times import format_time
from graphtide.estimator import ModelComponents
from graphtide.links import array_validation
from graphtide.links.data.encoding import Encoding, Relation
from graphtide.links.data.event_log import EventLog, NodeTable
from graphtide.links.data.event_store import BatchRegistry, EventBatch, EventMetadata, EventStore
from graphtide.links.data.node_index import NodeIndex
from graphtide.links.features.decayed_counts import COUNT_RECORD
from graphtide.links.inference.online_state import OnlineState
from graphtide.links.migrations import migrate_event_metadata
from graphtide.links.models.base import LinkModel, Memory
from graphtide.links.models.replay import Replay
from graphtide.links.ranking.factors import ItemFactors
from graphtide.links.ranking.network import RankerNetwork, RankerSpec
from graphtide.links.ranking.ranker import PeriodRanker
from graphtide.links.report import LinkReport
from graphtide.links.results import ModelStatus
from graphtide.links.state.stream_state import Savepoint, StreamState
from graphtide.storage.files import Arrays, read_arrays, read_json, set_weights, write_arrays, write_json
from graphtide.storage.model_directory import is_unmodified


class FittedLinkModel(NamedTuple):
    online_state: OnlineState
    report: LinkReport
    ranker: PeriodRanker | None

    @property
    def encoding(self) -> Encoding:
        return self.online_state.event_store.encoding

    @property
    def network(self) -> LinkModel[Any, Any]:
        return self.online_state.network

    def with_fewer_events(self, online_state: OnlineState) -> FittedLinkModel:
        """This model after `forget`: without the removed nodes' factors, and without the report's example lists."""
        lists = [backtest.model_copy(update={"examples": []}) for backtest in self.report.lists]
        store, previous_count = online_state.event_store, self.online_state.event_store.event_count
        ranker = self.ranker and self.ranker.drop_removed_nodes(
            store.history.node_types, previous_count - store.event_count
        )
        return FittedLinkModel(online_state, self.report.model_copy(update={"lists": lists}), ranker)

    def compute_status(self) -> ModelStatus:
        return compute_status(self.online_state.event_store)


def compute_status(store: EventStore) -> ModelStatus:
    return ModelStatus(
        events=store.event_count,
        trained_events=store.batches.trained_events,
        deferred_events=store.trailing_outlier_count,
        nodes=store.node_count,
        last_time=format_time(store.last_time, store.encoding.table.clock),
    )


class _RecordHeader(BaseModel):
    """The parts of an `EventBatch` that are not arrays."""

    node_types: list[int]
    node_ids: list[str]
    relations: tuple[Relation, ...] = ()
    batch_id: str | None = None
    digest: str = ""
    batches: tuple[str, ...] = ()  # the batch ids of format 2


def write_event_store(store: EventStore, directory: Path) -> None:
    history, node_count = store.history, len(store.nodes)
    write_json(store.batches, directory / "batches.json")
    store.nodes.to_frame().to_parquet(directory / "nodes.parquet")
    attributes = {name: column[:node_count] for name, column in history.node_table._asdict().items()}
    write_arrays(attributes, directory / "node_features.safetensors")
    write_arrays(history.log._asdict() | store.metadata._asdict(), directory / "events.safetensors")


def write_online_state(online_state: OnlineState, directory: Path) -> None:
    replay = online_state.seek_to(online_state.event_store.last_time)
    write_event_store(online_state.event_store, directory)
    (directory / "pair_features.json").write_text(json.dumps(replay.network.sizes.feature_names, indent=1))

    arrays = replay.state.arrays | {"memory": replay.memory.after.numpy(force=True)}
    arrays["previous"] = arrays["previous"][: 2 * replay.state.committed]
    positions = [savepoint[:2] for savepoint in online_state.savepoints]
    arrays["positions"] = np.array([*positions, (replay.state.committed, replay.state.block_start)])
    for index, savepoint in enumerate(online_state.savepoints):
        arrays[f"savepoint.{index}.count_records"] = savepoint.count_records.view(np.int64)
        for name, (rows, values) in savepoint.rows.items():
            arrays |= {f"savepoint.{index}.{name}.rows": rows, f"savepoint.{index}.{name}.values": values}
    write_arrays(arrays, directory / "state.safetensors")


def read_event_store(encoding: Encoding, directory: Path, fitted_event_count: int) -> EventStore:
    nodes, columns = pd.read_parquet(directory / "nodes.parquet"), read_arrays(directory / "events.safetensors")
    types = pd.Index(encoding.node_types).get_indexer(pd.Index(nodes["type"], dtype="str"))
    index = NodeIndex(encoding.node_types, types.tolist(), nodes["id"].tolist())
    log = EventLog._make(columns[name] for name in EventLog._fields)
    node_table = NodeTable(**read_arrays(directory / "node_features.safetensors"))
    if (directory / "batches.json").exists():
        metadata = EventMetadata._make(columns[name] for name in EventMetadata._fields)
        batches = read_json(BatchRegistry, directory / "batches.json")
    else:
        metadata, batches, encoding = migrate_event_metadata(directory, log, encoding, fitted_event_count)
    # Scanning the arrays of a large model takes seconds, and is needed only if its files were copied or edited.
    if not is_unmodified(directory):
        array_validation.check_store(encoding, index, node_table, log, metadata, batches)
    return EventStore(encoding, index, node_table, log, metadata, batches)


def read_online_state(parts: ModelComponents, directory: Path, threads: int) -> OnlineState:
    encoding, network, report = parts
    store = read_event_store(encoding, directory, report.events)
    if (directory / "state.safetensors").exists():
        arrays = read_arrays(directory / "state.safetensors")
        return _restore_state(store, network, arrays, threads, validate=not is_unmodified(directory))

    # Formats 1 and 2 saved only the memory.
    memory, replay = (
        read_arrays(directory / "memory.safetensors")["after"],
        Replay.from_beginning(network, store.history, threads),
    )
    array_validation.check_numbers("memory", memory, (len(store.nodes), network.settings.width))
    replay.state.skip_to(store.history.last_time)
    replay.memory.after[: len(store.nodes)] = torch.from_numpy(memory)
    return OnlineState(store, network, threads, replay)


def write_ranker(ranker: PeriodRanker | None, directory: Path) -> None:
    if ranker is not None:
        weights = {f"network.{name}": tensor.numpy() for name, tensor in ranker.network.state_dict().items()}
        write_json(ranker.spec, directory / "ranker.json")
        write_arrays(weights | ranker.factors._asdict(), directory / "ranker.safetensors")


def read_ranker(directory: Path, online_state: OnlineState) -> PeriodRanker | None:
    if not (directory / "ranker.json").exists():
        return None
    spec, arrays = read_json(RankerSpec, directory / "ranker.json"), read_arrays(directory / "ranker.safetensors")
    if not all(np.isfinite(array).all() for array in arrays.values()):
        raise ValueError("a weight of the ranker is not a finite number")
    factors, network = ItemFactors._make(map(arrays.pop, ItemFactors._fields)), RankerNetwork(spec)
    # The kernels index with these, and check no bounds.
    is_node = (factors.nodes >= 0) & (factors.nodes < len(online_state.event_store.nodes))
    if not is_node.all() or factors.inputs.shape != factors.outputs.shape or len(factors.inputs) != len(is_node):
        raise ValueError("the ranker's factors do not match the nodes")
    set_weights(network, {name.removeprefix("network."): array for name, array in arrays.items()})
    return PeriodRanker(spec, network, factors)


def encode_record(batch: EventBatch, extra_arrays: Arrays | None = None) -> bytes:
    header = _RecordHeader(
        node_types=batch.nodes.types,
        node_ids=batch.nodes.ids,
        relations=batch.relations,
        batch_id=batch.batch_id,
        digest=batch.digest,
    )
    arrays = batch.log._asdict() | {"label": np.frombuffer(header.model_dump_json().encode(), np.uint8)}
    arrays |= extra_arrays or {}
    if batch.event_ids.any():
        arrays["event_id"] = batch.event_ids
    if len(batch.attribute_nodes):
        arrays |= {
            "nodes": batch.attribute_nodes,
            "node_numbers": batch.attributes.numbers,
            "node_categories": batch.attributes.categories,
        }
    return safetensors.numpy.save({name: np.ascontiguousarray(array) for name, array in arrays.items()})


def decode_batch(arrays: Arrays, store: EventStore) -> EventBatch:
    """The validated batch in the `arrays` of a record, which must be the next to be added to `store`."""
    header = _RecordHeader.model_validate_json(arrays["label"].tobytes())
    log = EventLog._make(arrays[name] for name in EventLog._fields)
    no_attributes = store.encoding.node_scaler.encode_missing(0)
    batch = EventBatch(
        NodeIndex(store.encoding.node_types, header.node_types, header.node_ids),
        header.relations,
        log,
        arrays.get("event_id", np.zeros(log.size, np.int64)),
        arrays.get("nodes", np.empty(0, np.int32)),
        NodeTable(arrays.get("node_numbers", no_attributes[0]), arrays.get("node_categories", no_attributes[1])),
        header.batch_id,
        header.digest,
    )
    array_validation.check_batch(batch, store)
    return batch


def apply_records(records: list[bytes], online_state: OnlineState) -> None:
    store = online_state.event_store
    for arrays in map(safetensors.numpy.load, records):
        online_state.add_batch(decode_batch(arrays, store))
        header = _RecordHeader.model_validate_json(arrays["label"].tobytes())
        store.batches.by_id |= dict.fromkeys(header.batches, (-1, ""))


def _restore_state(
    store: EventStore, network: LinkModel[Any, Any], arrays: Arrays, threads: int, validate: bool
) -> OnlineState:
    history = store.history
    single_node_table = NodeTable._make(column[:1] for column in history.node_table)
    state = StreamState(replace(history, node_table=single_node_table).select_events(slice(0)), network.settings)
    *positions, (_, state.block_start) = arrays["positions"].tolist()
    savepoints = []
    for index, (committed, block_start) in enumerate(positions):
        prefix = f"savepoint.{index}."
        names = [
            name[len(prefix) : -len(".rows")] for name in arrays if name.startswith(prefix) and name.endswith(".rows")
        ]
        rows = {name: (arrays[f"{prefix}{name}.rows"], arrays[f"{prefix}{name}.values"]) for name in names}
        savepoints.append(Savepoint(committed, block_start, arrays[f"{prefix}count_records"].view(COUNT_RECORD), rows))
    if validate:
        array_validation.check_state(arrays, savepoints, state, store)
    state.set_arrays(arrays)
    memory = Memory(torch.from_numpy(arrays["memory"]).to(network.head.relation.device))
    return OnlineState(
        store, network, threads, Replay(network, state, memory, threads).with_history(history), savepoints
    )
