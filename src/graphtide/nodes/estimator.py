"""The base class of the node estimators, and the migration of names in saved formats 1 and 2."""

from pathlib import Path
from typing import Any

from pydantic import BaseModel

from graphtide.estimator import Estimator
from graphtide.nodes.models.idgnn.network import NodeNetwork
from graphtide.nodes.settings import NodeSettings
from graphtide.storage.files import Arrays

# The current name of each array key of formats 1 and 2. The encodings declare their previous keys as aliases.
_RENAMED_KEYS = {
    "idgnn.matrix": "idgnn.input_weight",
    "idgnn.static_matrix": "idgnn.static_weight",
    "idgnn.weights": "idgnn.layer_weights",
    "readout.own.weight": "readout.input_layer.weight",
    "readout.own.bias": "readout.input_layer.bias",
    "readout.shared": "readout.global_weight",
    "readout.output.weight": "readout.output_layer.weight",
    "trust": "propagation_weights",
    "ridge": "ridge_coefficients",
    "margins": "residual_quantiles",
    "leaders": "indicator_nodes",
    "shares": "indicator_weights",
}
_LEGACY_FILE_NAMES = {"node_statistics.safetensors": "habits.safetensors", "update_fingerprints.txt": "lessons.txt"}


def migrate_keys(arrays: Arrays) -> Arrays:
    return {_RENAMED_KEYS.get(key, key): array for key, array in arrays.items()}


def find_file(data_directory: Path, name: str) -> Path:
    legacy_path = data_directory / _LEGACY_FILE_NAMES[name]
    return legacy_path if legacy_path.exists() else data_directory / name


class NodeEstimator[SettingsType: NodeSettings, ModelType, ReportType: BaseModel](
    Estimator[SettingsType, ModelType, ReportType]
):
    @property
    def network(self) -> NodeNetwork:
        model: Any = self._model
        network: NodeNetwork = model.network
        return network

    def _migrate_weights(self, weights: Arrays, network: NodeNetwork, data_directory: Path) -> Arrays:
        return migrate_keys(weights)
