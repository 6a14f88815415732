"""The file formats of a model directory: JSON for pydantic records, and safetensors for arrays."""

import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
import safetensors.numpy
import safetensors.torch
import torch
from numpy.typing import NDArray
from pydantic import BaseModel
from torch import nn

from graphtide.storage.model_directory import LARGE_FILE_BYTES

Arrays = dict[str, NDArray[Any]]


def write_json(record: BaseModel, path: Path) -> None:
    path.write_text(record.model_dump_json(indent=1), "utf-8")


def read_json[Record: BaseModel](record_type: type[Record], path: Path) -> Record:
    return record_type.model_validate_json(path.read_bytes())


def write_arrays(arrays: Mapping[str, NDArray[Any]], path: Path) -> None:
    path.touch()
    mode = path.stat().st_mode
    try:
        safetensors.numpy.save_file({name: np.ascontiguousarray(array) for name, array in arrays.items()}, path)
    except safetensors.SafetensorError as error:
        code = re.search(r"os error (\d+)", str(error))
        raise OSError(code and int(code[1]), str(error)) from error
    path.chmod(mode)  # `save_file` creates a file that only its owner can read.


def read_arrays(path: Path) -> Arrays:
    """Writable arrays. Those of a large file are mapped copy-on-write."""
    if path.stat().st_size <= LARGE_FILE_BYTES:
        return safetensors.numpy.load(path.read_bytes())
    return {name: tensor.numpy() for name, tensor in safetensors.torch.load_file(path).items()}


def write_weights(network: nn.Module, data_directory: Path) -> None:
    weights = {name: tensor.numpy(force=True) for name, tensor in network.state_dict().items()}
    write_arrays(weights, data_directory / "weights.safetensors")


def set_weights(network: nn.Module, weights: Arrays) -> None:
    network.load_state_dict({name: torch.from_numpy(array) for name, array in weights.items()})
