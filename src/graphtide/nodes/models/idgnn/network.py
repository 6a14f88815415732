"""IDGNN with a readout that maps its embedding to forecasts or class logits, and the loss functions."""

from typing import Any, Literal, NamedTuple

import torch
from jaxtyping import Float
from torch import Tensor, nn

from graphtide.nodes.models.idgnn.adjacency import WindowAdjacency
from graphtide.nodes.models.idgnn.encoder import IDGNN
from graphtide.nodes.models.idgnn.fixed_point import States
from graphtide.nodes.settings import NodeSettings
from graphtide.runtime.devices import get_module_device, to_device

Outputs = Float[Tensor, "windows nodes outputs"]


class Batch(NamedTuple):
    """A batch of windows. `targets` and `loss_weights` are per node for classification, per output for forecasting."""

    features: Float[Tensor, "windows positions nodes features"]
    static_features: Float[Tensor, "windows nodes static"]
    adjacency: WindowAdjacency
    skip_features: Float[Tensor, "windows nodes skip"]  # readout inputs that bypass the fixed point
    global_features: Float[Tensor, "windows 1 global_width"]  # the same, but shared by all nodes of a window
    targets: Tensor
    loss_weights: Tensor  # 0 where the target is missing or masked
    propagation_logits: Float[Tensor, "windows nodes classes variants"] | None = None
    decoder_inputs: tuple[Tensor, ...] | None = None  # for `ForecastNetwork`


class Readout(nn.Module):
    """An MLP over the embedding and the skip features, plus a zero-initialized linear term."""

    def __init__(self, settings: NodeSettings, skip_width: int, global_width: int, output_width: int) -> None:
        super().__init__()
        # One layer computes the hidden units and the linear term. Global features are multiplied once per window.
        self.split_sizes = [settings.head_width, output_width]
        self.input_layer = nn.Linear(settings.width + skip_width, sum(self.split_sizes))
        self.global_weight = nn.Parameter(torch.zeros(global_width, sum(self.split_sizes)))
        self.dropout = nn.Dropout(settings.dropout)
        self.output_layer = nn.Linear(settings.head_width, output_width, bias=False)
        with torch.no_grad():
            self.input_layer.weight[-output_width:] = self.input_layer.bias[-output_width:] = 0
            self.output_layer.weight *= 0.1

    def forward(self, embedding: States, batch: Batch) -> Outputs:
        # Two products instead of a concatenation, because the skip features need no gradient.
        embedding_weight, skip_weight = self.input_layer.weight.T.tensor_split([embedding.shape[-1]])
        projected = torch.addmm(self.input_layer.bias, embedding.flatten(0, 1), embedding_weight)
        projected = projected.addmm_(batch.skip_features.flatten(0, 1), skip_weight).view(*embedding.shape[:2], -1)
        hidden, linear_term = (projected + batch.global_features @ self.global_weight).split(self.split_sizes, -1)
        outputs: Tensor = self.output_layer(self.dropout(hidden.relu())) + linear_term
        return outputs


class NodeNetwork(nn.Module):
    """IDGNN and a readout. A classifier adds a weighted sum of `variant_count` variants of label propagation."""

    def __init__(
        self, idgnn: IDGNN, readout: Readout, loss_name: Literal["l1", "l2", "cross_entropy"], variant_count: int = 0
    ) -> None:
        super().__init__()
        self.idgnn, self.readout, self.loss_name = idgnn, readout, loss_name
        self.propagation_weights = nn.Parameter(torch.zeros(variant_count)) if variant_count else None

    @torch.no_grad()
    def set_propagation_weights(self, weights: Float[Tensor, " variants"], zero_readout: bool = False) -> None:
        """With `zero_readout`, the logits come from label propagation alone."""
        assert self.propagation_weights is not None
        self.propagation_weights.copy_(weights)
        for parameter in self.readout.parameters() if zero_readout else ():
            parameter.zero_()

    def compute_embedding(self, batch: Batch) -> States:
        embedding: Tensor = self.idgnn(batch.features, batch.adjacency, batch.static_features).embedding
        return embedding

    def compute_outputs(self, embedding: States, batch: Batch) -> Outputs:
        outputs: Tensor = self.readout(embedding, batch)
        logits, weights = batch.propagation_logits, self.propagation_weights
        return outputs if weights is None or logits is None else outputs + logits @ weights

    def compute_loss(self, embedding: States, batch: Batch) -> Float[Tensor, ""]:
        """Return the sum, not the mean, so that the contribution of a window does not depend on its batch."""
        outputs = self.compute_outputs(embedding, batch)
        if self.loss_name == "cross_entropy":
            losses = nn.functional.cross_entropy(outputs.flatten(0, 1), batch.targets.flatten(), reduction="none")
            return losses @ batch.loss_weights.flatten()
        errors = (outputs - batch.targets.view_as(outputs)) * batch.loss_weights.view_as(outputs)
        return (errors.abs() if self.loss_name == "l1" else errors.square()).sum()

    def forward(self, batch: Batch) -> Outputs:
        return self.compute_outputs(self.compute_embedding(batch), batch)

    @torch.no_grad()
    def predict(self, batch: Batch) -> Outputs:
        """`batch` and the result are on the CPU, whatever the device of the network."""
        outputs: Tensor = self.eval()(to_device(batch, get_module_device(self)))
        return outputs.cpu()


def build_idgnn(settings: NodeSettings, window: int, feature_count: int, static_count: int, **options: Any) -> IDGNN:
    shared = settings.model_dump(include={"activation", "kappa", "tolerance", "max_sweeps", "implicit"})
    return IDGNN(feature_count, window, settings.width, static=static_count, **shared | options)
