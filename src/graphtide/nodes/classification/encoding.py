"""The classes and the preprocessing of a classifier, and the shape of its network."""

import numpy as np
import pandas as pd
from pydantic import BaseModel, Field

from graphtide.io.arrays import Mask
from graphtide.nodes.classification.propagation import HOMOPHILY_PREDICTORS, UNLABELED
from graphtide.nodes.feature_encoding import FeatureEncoding
from graphtide.nodes.models.idgnn.network import NodeNetwork, Readout, build_idgnn
from graphtide.nodes.scaling import Scaler
from graphtide.nodes.settings import ClassSettings
from graphtide.runtime.jit import IntArray

_DEGREE_FEATURE_COUNT = 2
# Without label propagation, only the network reaches distant nodes. With a lower gain, it overfits nearer ones first.
_INDUCTIVE_INITIAL_GAIN = 0.9


class ClassificationEncoding(BaseModel, frozen=True, validate_by_name=True):
    """What fit() determines, other than arrays. The defaults describe the models of formats 1 and 2."""

    classes: tuple[str, ...]
    class_counts: tuple[int, ...] = Field(validation_alias="counts")  # for the majority baseline
    scaler: Scaler
    window: int
    label_inputs: bool
    features: FeatureEncoding | None = None
    node_types: tuple[str, ...] = ()
    labeled_types: tuple[str, ...] | None = None
    """The node types that are classified. None for all."""
    is_directed: bool = False
    is_transductive: bool = False
    merges_snapshots: bool = False
    """Whether the window consists of periods that cover all snapshots, instead of the last snapshots."""
    has_ensemble: bool = False
    """If false, the network itself weights the label propagation variants."""
    component_count: int = 0
    """The number of principal components of the features that the network reads."""

    def build_network(self, settings: ClassSettings) -> NodeNetwork:
        """Return an untrained network for the batches of `ClassificationDataset`."""
        feature_count, class_count = 2 * len(self.scaler.columns) + _DEGREE_FEATURE_COUNT, len(self.classes)
        if self.has_ensemble and settings.direct_path:
            static_count = class_count + 1 + self.component_count
            skip_count, logit_term_count = feature_count + static_count, 1
        else:
            static_count = class_count * self.label_inputs + self.component_count
            skip_count = feature_count * settings.direct_path
            logit_term_count = len(HOMOPHILY_PREDICTORS) * (self.label_inputs and settings.direct_path)
        options = {} if self.is_transductive else {"initial_gain": _INDUCTIVE_INITIAL_GAIN}
        idgnn = build_idgnn(settings, self.window, feature_count, static_count, **options)
        return NodeNetwork(idgnn, Readout(settings, skip_count, 0, class_count), "cross_entropy", logit_term_count)

    def encode_labels(self, labels: pd.Series[str], nodes: pd.Index, padded_length: int = 0) -> IntArray:
        indices = pd.Index(self.classes).get_indexer(pd.Index(labels.reindex(nodes).to_numpy()))
        return np.pad(indices, (0, max(padded_length - len(nodes), 0)), constant_values=UNLABELED)

    def has_labeled_type(self, nodes: pd.Index) -> Mask:
        types = nodes.get_level_values("type")
        return np.ones(len(nodes), bool) if self.labeled_types is None else types.isin(self.labeled_types)
