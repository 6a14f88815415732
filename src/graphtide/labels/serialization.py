"""The files of a label model, beside those of its event store, and the records of its write-ahead log."""

from pathlib import Path

import numpy as np
import safetensors.numpy

from graphtide.estimator import ModelComponents
from graphtide.labels.data.label_log import LabelLog
from graphtide.labels.features.stream import LabelStream
from graphtide.links.serialization import decode_batch, read_event_store, write_event_store
from graphtide.storage.files import Arrays, read_arrays, write_arrays


def write_stream(stream: LabelStream, directory: Path) -> None:
    write_event_store(stream.event_store, directory)
    write_arrays(stream.labels.to_arrays(), directory / "labels.safetensors")


def read_stream(parts: ModelComponents, directory: Path) -> LabelStream:
    stream = LabelStream(
        parts.encoding, read_event_store(parts.encoding.events, directory, parts.report.events), LabelLog.create_empty()
    )
    stream.add_labels(_decode_labels(read_arrays(directory / "labels.safetensors"), stream))
    return stream


def apply_records(records: list[bytes], stream: LabelStream) -> None:
    """A record is a link model's, with the arrays of a `LabelLog`."""
    for arrays in map(safetensors.numpy.load, records):
        stream.add_batch(decode_batch(arrays, stream.event_store))
        stream.add_labels(_decode_labels(arrays, stream))


def _decode_labels(arrays: Arrays, stream: LabelStream) -> LabelLog:
    """The kernel checks no bounds, so the columns must have equal lengths."""
    labels, class_count = LabelLog.from_arrays(arrays), len(stream.encoding.target.classes)
    is_valid = np.isin(labels.values, np.arange(class_count)) if class_count else np.isfinite(labels.values)
    if {len(column) for column in (*labels.rows, labels.known_time)} != {labels.size} or not is_valid.all():
        raise ValueError("the labels are not valid")
    return labels
