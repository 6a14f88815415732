"""The link models, by the value of the `model` setting."""

from typing import Any

from graphtide.links.data.encoding import Encoding
from graphtide.links.models.base import InputSizes, LinkModel
from graphtide.links.models.feature_mlp import FeatureMLP
from graphtide.links.models.htgraph.network import HTGraph
from graphtide.links.settings import LinkSettings
from graphtide.runtime.devices import LocalGeneratorMode, get_module_device

MODEL_CLASSES: dict[str, type[LinkModel[Any, Any]]] = {"htgraph": HTGraph, "mlp": FeatureMLP}


def build_model(encoding: Encoding, settings: LinkSettings) -> LinkModel[Any, Any]:
    """An untrained model of the sizes that `encoding` requires."""
    sizes = InputSizes.from_encoding(encoding, settings)
    return MODEL_CLASSES[settings.model](encoding.resolve_settings(settings), sizes)


def extend_relations(network: LinkModel[Any, Any], encoding: Encoding) -> LinkModel[Any, Any]:
    """`network`, or a copy with zero weights for the relations that `encoding` has gained."""
    if InputSizes.from_encoding(encoding, network.settings).relation_count == network.sizes.relation_count:
        return network
    with LocalGeneratorMode(network.settings.seed):
        extended = build_model(encoding, network.settings).to(get_module_device(network))
    weights = extended.state_dict()
    for name, trained in network.state_dict().items():  # Relation codes index the first dimension.
        weights[name].zero_()[: len(trained)] = trained
    return extended.eval()
