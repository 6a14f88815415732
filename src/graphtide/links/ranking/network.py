"""The period ranker's network: a score for each candidate, and from it the probability of an event in a horizon."""

import numpy as np
import torch
from jaxtyping import Float
from pydantic import BaseModel, PositiveInt
from torch import Tensor, nn

from graphtide.links.data.event_log import NodeTable
from graphtide.links.data.scaling import AttributeSizes
from graphtide.links.features.decayed_counts import LAST_RELATION_COUNT
from graphtide.links.models.layers import AttributeEncoder, Attributes, create_embedding_table
from graphtide.links.ranking.candidates import RankerInputs
from graphtide.runtime.jit import IntArray

# The horizons with a probability of their own, as fractions of the trained one.
HORIZON_FRACTIONS = 1 / 16, 1 / 4, 1
WIDTH, OUTPUT_WIDTH = 64, 32
# Wider numeric attributes enter only as similarities, since a direct input would dominate the cost.
_MAX_DIRECT_NUMBERS = 64
# Before training, the score is this weighted sum. A stream too short to learn from still gets sensible lists.
_INITIAL_WEIGHTS = {
    "signal.outgoing": 2.0,
    "signal.incoming": 0.5,
    "relative_signal.similar_sources": 0.5,
    "relative_signal.affinity": 0.5,
    "count.dst_in.decayed_0.01": 0.7,
    "count.dst_in.decayed_0.1": 0.7,
    "count.pair_in_relation.decayed_1000": 1.0,
    "count.dst_in_in_relation.decayed_0.1": 0.5,
}
_SOURCE_FEATURE_PREFIXES = "count.src_", "count.all.", "walk.src_degree", "timing.src_"


class RankerSpec(BaseModel, frozen=True):
    horizon: PositiveInt
    """The duration of the predicted period, in ticks."""
    time_step: PositiveInt = 1
    """The resolution of the times, in ticks. With dates, any horizon covers whole days."""
    feature_names: tuple[str, ...]
    relation_count: PositiveInt
    attribute_sizes: AttributeSizes
    trained_events: int = 0
    """How many of the log's events the network was trained on."""


class RankerNetwork(nn.Module):
    def __init__(self, spec: RankerSpec) -> None:
        super().__init__()
        names, sizes = spec.feature_names, spec.attribute_sizes
        sizes = sizes._replace(numbers=sizes.numbers * (sizes.numbers <= _MAX_DIRECT_NUMBERS))
        self.source_columns = [index for index, name in enumerate(names) if name.startswith(_SOURCE_FEATURE_PREFIXES)]
        self.linear = nn.Parameter(torch.tensor([_INITIAL_WEIGHTS.get(name, 0.0) for name in names]))
        self.center, self.scale = nn.Buffer(torch.zeros(len(names))), nn.Buffer(torch.ones(len(names)))
        self.input_layer = nn.Linear(len(names), WIDTH)
        self.last_relation = create_embedding_table(LAST_RELATION_COUNT * (spec.relation_count + 1), WIDTH)
        self.relation = create_embedding_table(spec.relation_count + 1, WIDTH)
        self.src_attributes, self.dst_attributes = AttributeEncoder(sizes, WIDTH), AttributeEncoder(sizes, WIDTH)
        self.hidden_layer, self.output_layer = nn.Linear(WIDTH, OUTPUT_WIDTH), nn.Linear(OUTPUT_WIDTH, 1)
        self.source_layer = nn.Linear(len(self.source_columns), OUTPUT_WIDTH)
        self.source_relation = create_embedding_table(spec.relation_count + 1, OUTPUT_WIDTH)
        self.calibration = nn.Linear(OUTPUT_WIDTH, 1 + len(HORIZON_FRACTIONS))
        for layer in (self.output_layer, self.calibration):
            nn.init.zeros_(layer.weight)
            nn.init.zeros_(layer.bias)

    def fit_scaling(self, features: Float[Tensor, "pairs features"]) -> None:
        self.center.copy_(features.mean(0))
        self.scale.copy_(features.std(0, correction=0) + 0.1)

    def fold_standardization(self) -> tuple[Float[Tensor, "width features"], Float[Tensor, " width"]]:
        """The input layer's weight and bias for raw features, which is cheaper than standardizing the features."""
        weight = self.input_layer.weight / self.scale
        return weight, self.input_layer.bias - weight @ self.center

    def forward(self, inputs: RankerInputs, node_table: NodeTable) -> Float[Tensor, " pairs"]:
        """Scores that order the candidates of one source."""
        features, relations = torch.from_numpy(inputs.features).float(), inputs.relations
        hidden = nn.functional.linear(features, *self.fold_standardization())
        if len(self.relation) > 2:
            last = _limit_codes(relations[:, :-1], self.last_relation)
            hidden += nn.functional.embedding_bag(last, self.last_relation, mode="sum")
            hidden += self.relation.index_select(0, _limit_codes(relations[:, -1], self.relation))
        hidden = self.add_attributes(hidden, inputs, node_table)
        scores: Tensor = self.output_layer(self.hidden_layer(hidden.relu_()).relu_())[:, 0] + features @ self.linear
        return scores

    def add_attributes(
        self, hidden: Float[Tensor, "pairs width"], inputs: RankerInputs, node_table: NodeTable
    ) -> Float[Tensor, "pairs width"]:
        for encoder, nodes in ((self.src_attributes, inputs.src), (self.dst_attributes, inputs.dst)):
            if encoder.numbers is None and encoder.categories is None:
                continue
            table = node_table if encoder.numbers else node_table._replace(numbers=node_table.numbers[:, :0])
            hidden = encoder(hidden, Attributes.from_rows(table, nodes))
        return hidden

    @torch.no_grad()
    def shift_logits(self, shift: float) -> None:
        self.calibration.bias[1] += shift

    def compute_logits(
        self, scores: Float[Tensor, "sources candidates"], source_inputs: RankerInputs
    ) -> Float[Tensor, "sources candidates horizons"]:
        """The log-odds of an event within each horizon. They increase with the score and with the horizon.

        Args:
            source_inputs: Any one pair of each source.
        """
        features = torch.from_numpy(source_inputs.features[:, self.source_columns]).float()
        relations = _limit_codes(source_inputs.relations[:, -1], self.source_relation)
        outputs = self.calibration((self.source_layer(features) + self.source_relation[relations]).relu())[:, None]
        slope, offset, steps = (outputs[..., :1] / 8).exp(), outputs[..., 1:2] - 8, outputs[..., 2:]
        decrements = nn.functional.softplus(steps + 1).cumsum(2).flip(2)
        logits: Tensor = slope * scores[..., None] + offset - nn.functional.pad(decrements, (0, 1))
        return logits


def _limit_codes(codes: IntArray, table: Tensor) -> Tensor:
    """Relations that were added after training get code 0, which means none in particular."""
    return torch.from_numpy(np.multiply(codes, codes < len(table), dtype=np.int64))
