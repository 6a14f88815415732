import io
import json
import subprocess
import sys
from pathlib import Path

import pandas as pd
import pytest

import graphtide as gt
from graphtide.cli import main
from graphtide.training.checkpoints import CheckpointManager

from simulated import limit_ranked_events, simulate_messages, simulate_people

EXECUTABLE = Path(sys.executable).with_name("graphtide")
LOG = simulate_messages(500).rename(columns={"src": "who", "dst": "whom", "time": "when", "type": "how"})
LOG["when"] = pd.to_datetime(LOG["when"], unit="s")
COLUMN_FLAGS = "--src who --dst whom --time when --type how --src-type person --dst-type person"


def run_command(arguments, directory):
    return subprocess.run(
        [EXECUTABLE, *arguments.split()],
        cwd=directory,
        capture_output=True,
        text=True,
        check=True,
    )


@pytest.fixture(scope="module")
def work_directory(tmp_path_factory):
    directory = tmp_path_factory.mktemp("commands")
    for name, part in {
        "a.csv": LOG[:200],
        "b.csv.gz": LOG[200:400],
        "later.csv": LOG[400:],
        "people.csv": simulate_people(),
    }.items():
        part.to_csv(directory / name, index=False)
    features = "--features price channel --node-table people.csv --node-features age"
    process = run_command(
        f"train links a.csv b.csv.gz -o model {COLUMN_FLAGS} {features} --epochs 2 --neighbors 8 4 --json", directory
    )
    (directory / "stdout").write_text(process.stdout)
    (directory / "stderr").write_text(process.stderr)
    return directory


def test_training_prints_data_on_stdout_and_progress_on_stderr(work_directory):
    report, progress = json.loads((work_directory / "stdout").read_text()), (work_directory / "stderr").read_text()
    assert all(0 < report[part][metric] <= 1 for part in ("validation", "test") for metric in ("ap", "auc", "mrr"))
    assert [epoch["train_seconds"] > 0 and epoch["train_examples"] > 250 for epoch in report["epochs"]] == [True, True]
    assert "edgebank" in report["baselines"]
    assert "source 'who' (person)" in progress
    assert "Epoch 2" in progress
    assert gt.load(work_directory / "model").settings.neighbors == (8, 4)


def test_score_needs_no_column_flags_and_agrees_with_the_library(work_directory):
    before = (work_directory / "model" / "graphtide.json").read_text()
    stdout = pd.read_csv(io.StringIO(run_command("score model later.csv --events later.csv", work_directory).stdout))
    expected = gt.load(work_directory / "model").score(LOG[400:], events=LOG[400:])
    assert stdout["score"].tolist() == pytest.approx(expected["score"].tolist(), abs=1e-5)
    pd.testing.assert_frame_equal(stdout.drop(columns="score"), pd.read_csv(work_directory / "later.csv"))
    assert (work_directory / "model" / "graphtide.json").read_text() == before


def test_output_hyphen_writes_to_stdout(work_directory, monkeypatch, capsys):
    monkeypatch.chdir(work_directory)
    assert main(["embed", "model", "-o", "-"]) == 0
    assert capsys.readouterr().out.startswith("node,")
    assert not Path("-").exists()


def test_evaluate_prints_the_same_metrics_as_text_and_json(work_directory, monkeypatch, capsys):
    monkeypatch.chdir(work_directory)
    assert main(["evaluate", "model", "later.csv"]) == 0
    text = capsys.readouterr().out
    assert main(["evaluate", "model", "later.csv", "--json"]) == 0
    result = json.loads(capsys.readouterr().out)
    assert f"{result['model']['ap']:.4f}" in text
    assert f"{result['baselines']['recency']['mrr']:.4f}" in text


def test_the_preset_reaches_the_model(work_directory, monkeypatch):
    monkeypatch.chdir(work_directory)
    assert main(f"train links a.csv -o paper {COLUMN_FLAGS} --preset paper --epochs 1 --no-refit".split()) == 0
    assert gt.load("paper").settings == gt.LinkSettings(preset="paper", epochs=1, refit=False)


@limit_ranked_events()
def test_the_demo_reports_on_real_data(capsys):
    assert main(["demo", "links", "--epochs", "1"]) == 0
    rows = {
        line.split()[0]: line.split()
        for line in capsys.readouterr().out.split("\n\nHT-Graph on")[0].splitlines()
        if line
    }
    assert rows["59,835"][-2:] == ["1,899", "nodes."]
    assert float(rows["HT-Graph"][2]) > float(rows["edgebank"][2])


def test_help_does_not_import_torch():
    script = "import sys; from graphtide.cli import main; main(['train', 'links', '--help']); print(*sys.modules)"
    stdout = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=True).stdout
    assert "--batch-size" in stdout
    assert not {"torch", "numba", "pandas"} & set(stdout.split())


def read_tree(directory):
    return {path: path.is_file() and path.read_bytes() for path in directory.rglob("*")}


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("train links good.csv -o new --src sender", "sender"),
        ("train links bad_time.csv -o new", "yesterday"),
        ("train links short.csv -o new", "too few"),
        ("train links flat.csv -o new", "distinct times"),
        ("train links absent.csv -o new", "absent.csv"),
        ("train links good.csv -o photos", "cat.jpg"),
        ("train links good.csv -o good.csv", "good.csv is not a"),
        ("train links good.csv -o new --checkpoint new/mine", "in the model directory"),
        ("train links good.csv -o new --epoch 2", "--epoch"),
        ("train links good.csv -o new --epochs 0", "epochs cannot be"),
        ("train links --features price good.csv -o new", "Files go before"),
        ("score photos good.csv --output=~/good.csv", "would be overwritten"),
        ("score photos good.csv -o photos/graphtide.json", "part of the model"),
        ("score photos good.csv -o scores.ods", "only CSV"),
        ("embed photos -o vectors.npy", "only CSV"),
        ("score photos good.csv", "not a graphtide model"),
        ("score photos good.csv -o good.csv", "would be overwritten"),
    ],
)
def test_invalid_input_prints_one_error_and_modifies_no_file(tmp_path, monkeypatch, capsys, arguments, message):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("HOME", str(tmp_path))
    good = simulate_messages(100)
    bad_time = good.assign(time=[*good["time"][:-1], "yesterday"])
    for name, frame in {"good": good, "bad_time": bad_time, "short": good[:5], "flat": good.assign(time=1)}.items():
        frame.to_csv(f"{name}.csv", index=False)
    Path("photos").mkdir()
    Path("photos/cat.jpg").write_text("a cat")
    before = read_tree(tmp_path)

    assert main(arguments.split()) != 0
    out, err = capsys.readouterr()
    (error_line,) = (line for line in err.splitlines() if not line.startswith("Read "))
    assert message in error_line
    assert (out, read_tree(tmp_path)) == ("", before)


@pytest.mark.parametrize("is_written", [True, False])
def test_interrupted_training_suggests_resume_only_if_a_checkpoint_exists(tmp_path, monkeypatch, capsys, is_written):
    write = CheckpointManager.save

    def write_and_interrupt(self, checkpoint):
        if is_written:
            write(self, checkpoint)
        raise KeyboardInterrupt

    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(CheckpointManager, "save", write_and_interrupt)
    simulate_messages(100).to_csv("log.csv", index=False)
    assert main(["train", "links", "log.csv", "-o", "model", "--checkpoint-seconds", "0", "--threads", "1"]) == 130
    assert ("--resume" in capsys.readouterr().err) == is_written
