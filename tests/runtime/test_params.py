import pytest
from sklearn.base import clone

import graphtide as gt

from simulated import simulate_messages


@pytest.mark.parametrize("estimator_type", [gt.LinkPredictor, gt.NodeRegressor, gt.NodeClassifier])
def test_get_params_round_trips(estimator_type):
    model = estimator_type(
        epochs=2, threads=1, progress=True, **({} if estimator_type is gt.LinkPredictor else {"window": 3})
    )
    params = model.get_params()
    assert (params["epochs"], params["threads"], params["progress"], params["seed"]) == (2, 1, True, 0)
    assert clone(model).get_params() == estimator_type(**params).get_params() == params


def test_explicit_settings_override_a_later_preset():
    model = clone(gt.LinkPredictor(negatives=5)).set_params(preset="paper")
    assert model.settings == gt.LinkSettings(preset="paper", negatives=5)


def test_fit_is_silent_and_set_params_discards_the_model(capfd):
    model = gt.LinkPredictor(epochs=1, threads=1).fit(simulate_messages(100))
    assert capfd.readouterr() == ("", "")
    with pytest.raises(gt.InputError, match="Did you mean 'epochs'"):
        model.set_params(epoch=2)
    assert model.status.events == 100
    for unfitted in (clone(model), model.set_params(width=8)):
        with pytest.raises(gt.GraphtideError, match="not been fitted"):
            unfitted.embed()


def test_attached_model_rejects_clone_and_set_params(tmp_path):
    gt.LinkPredictor(epochs=1, threads=1).fit(simulate_messages(100)).save(tmp_path / "model")
    model = gt.attach(tmp_path / "model")
    for reset_estimator in (clone, lambda model: model.set_params(width=8)):
        with pytest.raises(gt.GraphtideError, match="cannot be fitted from scratch"):
            reset_estimator(model)
    assert model.status.events == 100
