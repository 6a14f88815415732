import numpy as np

from graphtide.links.features.pair_features import PairFeatures


def test_the_feature_transform_matches_numpy():
    rng = np.random.default_rng(0)
    magnitudes = np.exp(rng.uniform(-20, 20, (1000, 50))) * (rng.random((1000, 50)) < 0.7)
    features = PairFeatures(magnitudes.astype(np.float32), rng.uniform(-60, 150, (1000, 50)).astype(np.float32), None)
    expected = np.log1p(features.magnitudes * np.exp(-features.exponents.astype(np.float64))) / 2
    values = features.compute_values()
    np.testing.assert_allclose(values, expected, rtol=1e-6, atol=1e-6)
    assert not values[magnitudes == 0].any()
