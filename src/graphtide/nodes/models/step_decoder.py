"""The forecasting network: IDGNN, its readout, node embeddings, and a decoder that all horizon steps share."""

from typing import Literal, NamedTuple

import torch
from jaxtyping import Float, Int
from torch import Tensor, nn

from graphtide.nodes.models.idgnn.encoder import IDGNN
from graphtide.nodes.models.idgnn.fixed_point import States
from graphtide.nodes.models.idgnn.network import Batch, NodeNetwork, Outputs, Readout

DECODER_WIDTH, NODE_EMBEDDING_WIDTH = 24, 8
_NODE_DROPOUT = 0.2
_GATE_SCALE = (
    0.3  # Candidates are unbounded and correlated, so their weights should change more slowly than the biases.
)


class DecoderInputs(NamedTuple):
    """The inputs of each horizon step. Features come first, so that every operation is vectorized over the nodes."""

    features: Float[Tensor, "features windows horizon nodes"]
    global_features: Float[Tensor, "windows horizon global_width"]
    candidates: Float[Tensor, "targets candidates windows horizon nodes"]  # terms of a forecast, such as a seasonal lag
    embedding_rows: Int[Tensor, " nodes"]  # -1 for a node that was not seen in training


class StepDecoder(nn.Module):
    """An MLP that outputs a bias and a weight for each candidate. The forecast is linear in the candidates."""

    def __init__(self, global_width: int, candidate_count: int, horizon: int, target_count: int) -> None:
        super().__init__()
        self.input_layer = nn.Linear(target_count * candidate_count, DECODER_WIDTH, bias=False)
        self.global_weight = nn.Parameter(torch.zeros(global_width, DECODER_WIDTH))
        self.step_embeddings = nn.Parameter(torch.full((horizon, DECODER_WIDTH), 0.2))
        self.output_weight = nn.Parameter(torch.zeros(target_count * (candidate_count + 1), DECODER_WIDTH))
        self.step_biases = nn.Parameter(torch.zeros(target_count * (candidate_count + 1), 1, horizon, 1))

    def forward(
        self, context: Float[Tensor, "windows nodes width"], inputs: DecoderInputs
    ) -> Float[Tensor, "windows nodes horizon targets"]:
        shape = inputs.features.shape[1:]
        shared = (inputs.global_features @ self.global_weight + self.step_embeddings).permute(2, 0, 1)
        hidden = (self.input_layer.weight @ inputs.features.flatten(1)).view(-1, *shape)
        hidden = hidden.add_(context.permute(2, 0, 1).contiguous()[:, :, None]).add_(shared[..., None]).relu_()
        weights = (self.output_weight @ hidden.flatten(1)).view(-1, *shape).add_(self.step_biases)
        biases, gates = weights.unflatten(0, (len(inputs.candidates), -1)).tensor_split([1], 1)
        terms: Tensor = (gates * inputs.candidates).sum(1) * _GATE_SCALE + biases[:, 0]
        return terms.permute(1, 3, 2, 0)


class ForecastNetwork(NodeNetwork):
    """The readout outputs a forecast, and a context from which the decoder computes a term to add to it."""

    def __init__(
        self, idgnn: IDGNN, readout: Readout, loss_name: Literal["l1", "l2"], decoder: StepDecoder, node_count: int
    ) -> None:
        super().__init__(idgnn, readout, loss_name)
        self.decoder = decoder
        self.node_embeddings = nn.Parameter(torch.zeros(node_count, NODE_EMBEDDING_WIDTH)) if node_count else None

    def compute_outputs(self, embedding: States, batch: Batch) -> Outputs:
        inputs = batch.decoder_inputs
        assert isinstance(inputs, DecoderInputs)
        if self.node_embeddings is not None:
            mask = (inputs.embedding_rows >= 0).expand(len(embedding), -1)
            if self.training:  # Dropping whole embeddings also trains the network for unseen nodes.
                mask = mask & (torch.rand(mask.shape, device=mask.device) >= _NODE_DROPOUT)
            identities = self.node_embeddings.index_select(0, inputs.embedding_rows.clamp(min=0))
            embedding = torch.cat((embedding, identities * mask[..., None]), -1)
        forecasts, context = self.readout(embedding, batch).tensor_split([-DECODER_WIDTH], -1)
        outputs: Tensor = forecasts + self.decoder(context, inputs).flatten(2)
        return outputs
