"""The heterogeneous event encoder (Eq. 1), and its time encoding."""

import torch
from jaxtyping import Float
from torch import Tensor, nn

from graphtide.links.data.scaling import AttributeSizes
from graphtide.links.models.htgraph.inputs import EdgeContexts
from graphtide.links.models.layers import AttributeEncoder, create_embedding_table
from graphtide.links.settings import LinkSettings

TIME_WIDTH = 16


class TimeEncoder(nn.Module):
    """Φ(x) = cos(x ω), for x between 0 and 1."""

    frequencies: Tensor

    def __init__(self, settings: LinkSettings) -> None:
        super().__init__()
        # Bucketed ages are already on a log scale. Unbucketed ages need frequencies of every magnitude.
        linear = torch.pi / 2 * torch.arange(1, TIME_WIDTH + 1)
        self.register_buffer("frequencies", linear if settings.bucket_times else torch.logspace(0, 6, TIME_WIDTH))

    def forward(self, values: Float[Tensor, " rows"]) -> Float[Tensor, "rows time"]:
        return (values[:, None] * self.frequencies).cos()


class EventEncoder(nn.Module):
    """The event encoding of Eq. 1 concatenated with the age encoding, ē ‖ Φ(t - tᵢ): the input of Eq. 4 and Eq. 9.

    The linear layer over FV ‖ ohe(r) ‖ Φ(t') is computed as the sum of its three parts.
    """

    def __init__(self, settings: LinkSettings, relation_count: int, sizes: AttributeSizes) -> None:
        super().__init__()
        self.phi = TimeEncoder(settings)
        self.relation = create_embedding_table(2 * relation_count, settings.width)
        self.time = nn.Linear(TIME_WIDTH, settings.width, bias=False) if settings.event_encoder else None
        self.features = AttributeEncoder(sizes if settings.event_encoder else AttributeSizes(), settings.width)
        if self.time is not None:
            nn.init.zeros_(self.time.weight)

    def forward(self, contexts: EdgeContexts) -> Float[Tensor, "contexts width_and_time"]:
        events = self.features(self.relation.index_select(0, contexts.relation), contexts.attributes)
        if self.time is not None:
            events = events + self.time(self.phi(contexts.time))
        return torch.cat((events, self.phi(contexts.age)), 1)
