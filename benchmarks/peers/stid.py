"""The neural forecasting peer: STID (Shao et al. 2022), an MLP on a node's window, its identity and the time's."""

from copy import deepcopy

import numpy as np
import torch
from torch import Tensor, nn

EMBEDDING_WIDTH, LAYER_COUNT, DROPOUT = 32, 3, 0.15
LEARNING_RATE, WEIGHT_DECAY, BATCH_SIZE = 0.002, 1e-4, 512
STEPS_PER_EPOCH, MAX_EPOCHS, PATIENCE = 100, 40, 6
VALIDATION_FRACTION, VALIDATION_ROWS = 0.15, 20_000


class STID(nn.Module):
    def __init__(self, window: int, horizon: int, node_count: int, period: int, has_weekdays: bool) -> None:
        super().__init__()
        self.period, self.day_count, width = period, 7 if has_weekdays else 1, 4 * EMBEDDING_WIDTH
        self.window_layer = nn.Linear(window, EMBEDDING_WIDTH)
        self.tables = nn.ModuleList(
            nn.Embedding(size, EMBEDDING_WIDTH) for size in (node_count, period, self.day_count)
        )
        for table in self.tables:
            nn.init.xavier_uniform_(table.weight)
        self.blocks = nn.ModuleList(
            nn.Sequential(nn.Linear(width, width), nn.ReLU(), nn.Dropout(DROPOUT), nn.Linear(width, width))
            for _ in range(LAYER_COUNT)
        )
        self.output_layer = nn.Linear(width, horizon)

    def forward(self, windows: Tensor, origins: Tensor, nodes: Tensor) -> Tensor:
        keys = nodes, origins % self.period, origins // self.period % self.day_count
        identities = [table(key) for table, key in zip(self.tables, keys, strict=True)]
        hidden = torch.cat([self.window_layer(windows), *identities], -1)
        for block in self.blocks:
            hidden = hidden + block(hidden)
        return self.output_layer(hidden)


def fit_and_predict(
    values: np.ndarray, test_start: int, window: int, horizon: int, period: int, origins: np.ndarray, thread_count: int
) -> np.ndarray:
    """Return [origins, nodes, horizon]. Like graphtide, it stops early and then also trains on the validation split."""
    torch.set_num_threads(thread_count)
    torch.manual_seed(0)
    mean, deviation, node_count = values[:test_start].mean(), values[:test_start].std(), values.shape[1]
    scaled, validation_start = (
        torch.tensor((values - mean) / deviation).float(),
        int(test_start * (1 - VALIDATION_FRACTION)),
    )
    # A period of 24 or 288 steps is a day. Weekdays need two weeks of training data.
    model = STID(window, horizon, node_count, period, period % 24 == 0 and test_start >= 14 * period)
    optimizer = torch.optim.Adam(model.parameters(), LEARNING_RATE, weight_decay=WEIGHT_DECAY)

    def predict(times: Tensor, nodes: Tensor) -> Tensor:
        return model(scaled[times[:, None] + torch.arange(1 - window, 1), nodes[:, None]], times, nodes)

    def sample_rows(start: int, stop: int, count: int) -> tuple[Tensor, Tensor]:
        return torch.randint(start - 1, stop - horizon, (count,)), torch.randint(node_count, (count,))

    def compute_loss(times: Tensor, nodes: Tensor) -> Tensor:
        return (
            (predict(times, nodes) - scaled[times[:, None] + torch.arange(1, horizon + 1), nodes[:, None]]).abs().mean()
        )

    def train_epoch(stop: int) -> None:
        model.train()
        for _ in range(STEPS_PER_EPOCH):
            optimizer.zero_grad()
            compute_loss(*sample_rows(window, stop, BATCH_SIZE)).backward()
            optimizer.step()
        model.eval()

    validation_rows, losses = sample_rows(validation_start, test_start, VALIDATION_ROWS), []
    while len(losses) < MAX_EPOCHS and (not losses or len(losses) - np.argmin(losses) <= PATIENCE):
        train_epoch(validation_start)
        with torch.no_grad():
            losses.append(float(compute_loss(*validation_rows)))
        if losses[-1] == min(losses):
            best_weights = deepcopy(model.state_dict())
    model.load_state_dict(best_weights)
    refit_epochs = np.argmin(losses) // 2 + 2
    for epoch in range(refit_epochs):
        optimizer.param_groups[0]["lr"] = LEARNING_RATE * (1 - epoch / refit_epochs) ** 2
        train_epoch(test_start)
    with torch.no_grad():
        forecasts = [
            predict(torch.full((node_count,), origin), torch.arange(node_count)) for origin in origins.tolist()
        ]
    return np.maximum(torch.stack(forecasts).numpy() * deviation + mean, 0)
