import json
from pathlib import Path

import pandas as pd
import pytest

import graphtide as gt
from graphtide.cli import main

from simulated import build_roads, simulate_contacts, simulate_sensors

TRAIN_FORECASTER = "train nodes past.csv --edges roads.csv --target speed --window 4 --epochs 1 --no-refit -o model"
TRAIN_CLASSIFIER = "train nodes --edges log.csv --every 1d --undirected --labels some.csv --epochs 1 -o model"


@pytest.fixture(autouse=True)
def write_tables(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    readings, (log, labels) = simulate_sensors(60).assign(note="unused"), simulate_contacts()
    frames = {
        "past": readings[:300],
        "all": readings,
        "roads": build_roads(),
        "log": log,
        "some": labels[:21],
        "labels": labels,
    }
    for name, frame in frames.items():
        frame.to_csv(f"{name}.csv", index=False)


def run_command(command):
    return main(command.split())


def test_train_predict_and_evaluate_a_forecaster(capsys):
    assert run_command(f"{TRAIN_FORECASTER} --horizon 2 --preset paper --json") == 0
    assert set(json.loads(capsys.readouterr().out)["baselines"]) == {"last_value", "window_mean", "ridge"}
    assert gt.load("model").settings == gt.ForecastSettings(preset="paper", window=4, horizon=2, epochs=1, refit=False)
    assert run_command("predict model all.csv --from 2024-03-03T06:00 -o out.csv") == 0
    table = pd.read_csv("out.csv")
    assert table.iloc[0, :3].to_dict() == {"time": "2024-03-03 06:00:00", "node": "s0", "step": 1}
    assert len(table) == 6 * 6 * 2
    assert run_command("evaluate model all.csv") == 0
    assert "Later: speed" in capsys.readouterr().out


def test_train_predict_and_evaluate_a_classifier(capsys):
    assert run_command(TRAIN_CLASSIFIER) == run_command("predict model -o out.csv") == 0
    assert Path("out.csv").read_text().splitlines()[0] == "node,label,p_007,p_gray,p_red"
    capsys.readouterr()
    assert run_command("evaluate model --labels labels.csv --json") == 0
    assert json.loads(capsys.readouterr().out)["model"]["nodes"] == 39


def test_classifier_reads_and_explains_a_node_table(capsys):
    labels = pd.read_csv("labels.csv", dtype=str)
    labels.assign(team="team " + labels["label"]).to_csv("nodes.csv", index=False)
    Path("new.csv").write_text("node,team\nnew,team gray\n")
    assert run_command(f"{TRAIN_CLASSIFIER} --node-table nodes.csv") == 0
    output = capsys.readouterr()
    assert "Using all columns of the node table" in output.err
    assert "copy the labels were not used: 'label'" in output.out
    assert run_command("explain model new --node-table new.csv --label gray --json") == 0
    assert json.loads(capsys.readouterr().out)["inputs"][0]["input"].endswith("gray")
    assert run_command("update model --node-table new.csv") == run_command("predict model -o out.csv") == 0
    assert Path("out.csv").read_text().splitlines()[-1].startswith("new,gray,")


@pytest.mark.parametrize(
    ("commands", "message"),
    [
        (["train nodes past.csv --window 4 -o model"], "either --target"),
        (["train nodes past.csv --target speed -o model"], "--window"),
        (["train nodes past.csv --target note --window 4 -o model"], "note"),
        ([f"{TRAIN_CLASSIFIER} --horizon 2"], "--horizon does not apply"),
        ([TRAIN_FORECASTER, "predict model all.csv --from 2024-03-02"], "trained on"),
        ([TRAIN_FORECASTER, "predict model all.csv -o all.csv"], "would be overwritten"),
        ([TRAIN_FORECASTER, "score model all.csv"], "'forecasts' model"),
        ([TRAIN_CLASSIFIER, "predict model --from 1970-01-02"], "--from does not apply"),
        ([TRAIN_CLASSIFIER, "evaluate model"], "--labels is required"),
        ([TRAIN_FORECASTER, "evaluate model"], "LATER is required"),
        ([TRAIN_FORECASTER, "evaluate model all.csv --labels labels.csv"], "--labels does not apply"),
    ],
)
def test_invalid_input_prints_an_error(capsys, commands, message):
    assert [run_command(command) for command in commands] == [0] * (len(commands) - 1) + [1]
    assert message in capsys.readouterr().err.splitlines()[-1]


def test_the_demo_reports_on_real_data(capsys):
    assert run_command("demo nodes --epochs 1") == 0
    rows = {line.split()[0]: line.split() for line in capsys.readouterr().out.splitlines() if line}
    assert float(rows["model"][2]) > 0.75 > float(rows["majority"][2])
