import numpy as np
import pandas as pd

from simulated import build_history, build_untrained_replay


def test_factors_rank_a_users_own_group_of_items_first():
    users, items = np.random.default_rng(0).integers(200, size=(2, 4000))
    frame = pd.DataFrame({"src": 1000 + users, "dst": items - items % 4 + users % 4, "time": np.arange(len(users))})
    history = build_history(frame)
    state = build_untrained_replay(history).state
    state.skip_to(len(frame))
    ids = history.nodes.get_level_values("id").astype(int)
    factors = pd.DataFrame(state.arrays["factors"][: len(ids)], ids)
    products = factors.loc[range(1000, 1200)].to_numpy() @ factors.loc[range(200)].to_numpy().T
    assert (products.argmax(1) % 4 == np.arange(200) % 4).mean() > 0.98
