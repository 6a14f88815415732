import numpy as np
import pandas as pd

from graphtide.links.features.item2vec import MAX_NORM

from simulated import build_history, build_untrained_replay


def train_embeddings(src, dst):
    history = build_history(pd.DataFrame({"src": src, "dst": dst, "time": np.arange(len(src))}))
    state = build_untrained_replay(history).state
    state.skip_to(len(src))
    return pd.DataFrame(
        state.arrays["embeddings"][: len(history.nodes)], history.nodes.get_level_values("id").astype(int)
    )


def test_items_with_the_same_users_get_similar_embeddings():
    users, items = np.random.default_rng(0).integers(200, size=(2, 20_000))
    vectors = train_embeddings(1000 + users, items - items % 4 + users % 4).loc[range(200)].to_numpy()
    products = vectors @ vectors.T - 100 * np.eye(200)
    assert (products.argmax(1) % 4 == np.arange(200) % 4).all()


def test_embedding_norms_stay_bounded_on_noise():
    norms = np.linalg.norm(train_embeddings(*np.random.default_rng(0).integers(12, size=(2, 200_000))), axis=1)
    assert (norms <= MAX_NORM + 1e-3).all()
