import numpy as np

from live_stream import LATER


def get_vector(embeddings, node):
    return embeddings.set_index("node").loc[node, "z0":].astype(float)


def test_an_embedding_is_independent_of_the_other_nodes_and_changes_with_events(model):
    all_nodes, selected = model.embed(), model.embed(["n4", "stranger", "n26"])
    assert all_nodes.shape == (27, 2 + model.settings.width)
    assert selected["cold_start"].tolist() == [False, True, True]
    np.testing.assert_allclose(get_vector(selected, "n4"), get_vector(all_nodes, "n4"), atol=1e-5)
    model.observe(LATER)
    assert not np.allclose(get_vector(model.embed("n4"), "n4"), get_vector(selected, "n4"))
