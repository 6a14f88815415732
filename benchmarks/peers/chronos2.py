"""The pretrained forecasting peer: Chronos-2, zero-shot. It needs `pip install chronos-forecasting`."""

import numpy as np
import torch
from chronos import Chronos2Pipeline


def predict_medians(contexts: list[np.ndarray], horizon: int, thread_count: int) -> np.ndarray:
    """Return [contexts, horizon]. Each context is all earlier readings of one node."""
    torch.set_num_threads(thread_count)
    pipeline = Chronos2Pipeline.from_pretrained("amazon/chronos-2", device_map="cpu")
    quantiles, _ = pipeline.predict_quantiles(contexts, horizon, [0.5], batch_size=16)
    return np.maximum(torch.cat(quantiles)[..., 0].numpy(), 0)
