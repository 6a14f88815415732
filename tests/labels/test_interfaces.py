"""The tutorial, the commands and the HTTP routes of a label model."""

import asyncio
import json
import re
import shlex
import subprocess
import sys
from pathlib import Path

import httpx
import pandas as pd
import pytest

import graphtide as gt
from graphtide.cli import main
from graphtide.server.app import create_app

from simulated_labels import build_weekly_labels

FAST_FLAGS = ["--epochs", "1", "--trees", "3", "--threads", "1", "--max-examples", "600"]


class InProcessClient:
    def __init__(self, directory):
        transport = httpx.ASGITransport(create_app(Path(directory)))
        self._client = httpx.AsyncClient(transport=transport, base_url="http://127.0.0.1", trust_env=False)

    def get(self, route):
        return asyncio.run(self._client.get(route))

    def post(self, route, json):
        return asyncio.run(self._client.post(route, json=json))


@pytest.fixture(autouse=True)
def write_input_files(tmp_path, monkeypatch, payments, visits):
    monkeypatch.chdir(tmp_path)
    history, later = payments[0][-500:], payments[1]
    tables = {"payments": history, "today": later[:100].drop(columns="fraud"), "reviewed": later[:100]}
    for name, table in (tables | {"visits": visits, "renewals": build_weekly_labels(visits)}).items():
        table.to_csv(f"{name}.csv", index=False)


def test_the_tutorial_runs(capsys):
    page = (Path(__file__).parents[2] / "docs/labels.md").read_text("utf-8")
    for line in "".join(re.findall(r"```sh\n(.*?)```", page, re.DOTALL)).splitlines():
        arguments = shlex.split(line, comments=True)[1:]
        assert main(arguments + FAST_FLAGS * (arguments[0] == "train")) == 0, line
    assert pd.read_csv("risk.csv").columns.tolist() == [*pd.read_csv("today.csv").columns, "prediction"]
    assert pd.read_csv("returning.csv").columns.tolist() == ["node", "prediction"]
    stdout = capsys.readouterr().out
    assert all(
        text in stdout for text in ("Added or corrected 100 labels", "Trained on the new data", "typical values")
    )
    assert gt.load("fraud").report.updates == 1
    for code in re.findall(r"```python\n(.*?)```", page, re.DOTALL):
        exec(code.replace("LabelPredictor(", "LabelPredictor(epochs=1, trees=3, threads=1, "), {})


def test_training_and_prediction_import_no_unneeded_library():
    commands = [["train", "labels", "payments.csv", "--label", "fraud", "-o", "model", *FAST_FLAGS]]
    commands.append(["predict", "model", "today.csv"])
    script = f"import sys; from graphtide.cli import main; assert not any(map(main, {commands})); print(*sys.modules)"
    modules = subprocess.check_output([sys.executable, "-c", script], text=True).split()
    assert not {"sklearn", "scipy.optimize", "scipy.sparse", "matplotlib", "sympy", "torch._dynamo"} & set(modules)


def test_every_other_column_is_a_feature_except_identifiers_and_exclusions(capsys):
    frame = pd.read_csv("payments.csv")
    frame["fraud"] = frame["fraud"].map({0: "ok", 1: "chargeback"})
    frame.assign(reference=[f"ref-{index}" for index in range(500)], copy=frame["fraud"]).to_csv("a.csv", index=False)
    assert (
        main(["train", "labels", "a.csv", "--label", "fraud", "--exclude", "channel", "-o", "m", "--json", *FAST_FLAGS])
        == 0
    )
    stdout, stderr = capsys.readouterr()
    assert "features 'amount' (numeric), 'copy' (categorical)\n" in stderr
    assert "a value of their own: 'reference'" in stderr
    assert json.loads(stdout)["leaking_features"] == ["feature 'copy'"]
    assert list(json.loads(stdout)["class_sizes"]) == ["ok", "chargeback"]
    assert main(["predict", "m", "today.csv", "--counts"]) == 1
    assert "--counts applies only to a model of activity" in capsys.readouterr().err


def test_the_demo_reports_on_real_data(capsys):
    assert main(["demo", "labels", "--epochs", "1", "--json", "--threads", "1"]) == 0
    assert json.loads(capsys.readouterr().out)["test"]["model"]["auroc"] > 0.75


def test_the_server_predicts_explains_and_observes_events(delayed_model, payments):
    delayed_model.save("m")
    later = payments[1][:3]
    client, body = InProcessClient("m"), {"events": later.to_dict("records")}
    expected = delayed_model.predict(later)["prediction"].tolist()
    for options in ({}, {"nodes": None}):
        rows = client.post("/predict", json=body | options).json()["predictions"]
        assert rows == [{"prediction": pytest.approx(value)} for value in expected]
    assert client.post("/explain", json=body).json()["value"] == pytest.approx(expected[-1], abs=1e-6)
    assert [client.post("/observe", json=body).json()["labels"] for _ in range(2)] == [3, 0]
    assert client.get("/health").json()["events"] == gt.load("m").status.events == len(payments[0]) + 3
    assert "graphtide_observed_labels_total 3.0" in client.get("/metrics").text
    misspelled = {"events": later.rename(columns={"fraud": "frauds"}).to_dict("records")}
    for route, invalid in (("/predict", {}), ("/predict", body | {"nodes": ["a"]}), ("/observe", misspelled)):
        assert client.post(route, json=invalid).status_code == 422


def test_the_server_predicts_for_nodes(activity_model):
    activity_model.save("m")
    client, expected = (
        InProcessClient("m"),
        activity_model.predict(nodes=["u1", "new"], counts=True),
    )
    rows = client.post("/predict", json={"nodes": ["u1", "new"], "counts": True}).json()["predictions"]
    pd.testing.assert_frame_equal(pd.DataFrame(rows), expected)
    assert client.post("/predict", json={}).status_code == 422
