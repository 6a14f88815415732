"""The examples in the README and the guides run as they are written."""

import re
import shlex
from pathlib import Path

import pandas as pd
import pytest

from graphtide.cli import main
from graphtide.nodes import training
from graphtide.training.loop import TrainingLoop

from simulated import build_roads, limit_ranked_events, simulate_contacts, simulate_messages, simulate_sensors

ROOT = Path(__file__).parents[1]


def read_code_blocks(language):
    text = "".join(
        (ROOT / page).read_text("utf-8")
        for page in ("README.md", "docs/links.md", "docs/recommendations.md", "docs/live.md", "docs/nodes.md")
    )
    return re.findall(rf"```{language}\n(.*?)```", text, re.DOTALL)


@pytest.fixture(autouse=True)
def write_input_files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    frame = simulate_messages(400)
    log = pd.DataFrame(
        {
            "user": frame["src"],
            "item": "item " + frame["dst"],
            "when": pd.to_datetime(frame["time"], unit="s"),
            "action": frame["type"].map({"call": "buy", "mail": "view"}),
        }
    )
    log[:300].to_csv("log.csv", index=False)
    log[300:].to_csv("next_week.csv", index=False)
    log[["user", "item"]][:5].to_csv("pairs.csv", index=False)
    readings, (contacts, labels) = simulate_sensors(50), simulate_contacts()
    tables = {
        "past": frame[:300],
        "later": frame[300:],
        "speeds": readings[:240],
        "next_day": readings[240:],
        "roads": build_roads(),
        "contacts": contacts,
        "labels": labels[:21],
        "people": labels[["node"]].assign(age=labels["node"] + 20),
    }
    for name, table in tables.items():
        table.to_csv(f"{name}.csv", index=False)


@pytest.fixture(autouse=True)
def shorten_training(monkeypatch):
    """No test here reads a model's accuracy, and the node models would each train for about 50 epochs."""
    run_epochs = TrainingLoop.run_epochs

    def run_few_epochs(loop, train_epoch, validate, max_epochs, patience, **options):
        return run_epochs(loop, train_epoch, validate, min(max_epochs, 3), patience, **options)

    monkeypatch.setattr(TrainingLoop, "run_epochs", run_few_epochs)
    monkeypatch.setattr(training, "_MIN_REFIT_STEPS", 1)


@limit_ranked_events()
def test_python_examples_run(capsys):
    namespace = {}
    for code in read_code_blocks("python"):
        exec(code, namespace)
    assert "edgebank" in capsys.readouterr().out
    assert len(namespace["backtest"]) == 500


@limit_ranked_events()
def test_shell_commands_run():
    commands = [line for code in read_code_blocks("sh") for line in code.splitlines() if line.startswith("graphtide")]
    assert {main(shlex.split(command, comments=True)[1:]) for command in commands} == {0}
    assert pd.read_csv("scores.csv").columns.tolist() == ["user", "item", "score"]


def test_links_between_pages_resolve():
    for page in (ROOT / "README.md", *ROOT.glob("docs/*.md")):
        for target, anchor in re.findall(r"\]\(([\w./-]*)(?:#([\w-]+))?\)", page.read_text("utf-8")):
            path = page.parent / target if target else page
            assert path.exists(), f"{page.name} links to {target}"
            if anchor:
                headings = re.findall(r"^#+ (.*)", path.read_text("utf-8"), re.MULTILINE)
                anchors = {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}
                assert anchor in anchors, f"{page.name} links to {target}#{anchor}"
