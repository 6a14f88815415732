"""Names, ids and paths with quotes, commas, SQL and HTML pass through every command unchanged."""

import io
import json
import shlex
from pathlib import Path

import pandas as pd

from graphtide.cli import main

from simulated import simulate_messages

IDS = ['O\'Brien, "Pat"', "x'); DROP TABLE events;--", "<b onclick='f()'>&amp;</b>", "[red]a[/red]", '["a", "b"]']
IDS += ["null", "-7", "{}", "$(id) `id` %s {0}"]
COLUMN_NAMES = {"src": 'who, "really"', "dst": "1; DELETE FROM t --", "time": "<i>when</i>", "type": "it's [bold]"}
EVENT_TYPE, NODE_TYPE = "<buy>, 'now'", '"person", <p>'


def test_every_command_preserves_special_characters(tmp_path, monkeypatch, capsys):
    def run_command(*arguments):
        assert main(arguments) == 0
        return capsys.readouterr().out

    def parse_csv(text):
        return pd.read_csv(io.StringIO(text), dtype=str, keep_default_na=False)

    directory = tmp_path / "a 'b', \"c\" <p>*?[x]; DROP TABLE t;--"
    directory.mkdir()
    monkeypatch.chdir(directory)
    first, later, model, scored = (str(directory / f'it\'s, "<{name}>"') for name in ("first", "later", "model", "out"))
    replacements = {f"n{index}": id for index, id in enumerate(IDS)} | {"call": EVENT_TYPE}
    log = (
        simulate_messages(150, node_count=len(IDS))[list(COLUMN_NAMES)]
        .replace(replacements)
        .rename(columns=COLUMN_NAMES)
        .astype(str)
    )
    log[:120].to_csv(first, index=False)
    log[120:].to_csv(later, index=False)

    flags = [argument for role, name in COLUMN_NAMES.items() for argument in (f"--{role}", name)]
    summary = json.loads(
        run_command("inspect", first, *flags, "--src-type", NODE_TYPE, "--dst-type", NODE_TYPE, "--json")
    )
    assert [column["name"] for column in summary["columns"]] == list(COLUMN_NAMES.values())
    assert (summary["stream"]["node_types"], EVENT_TYPE in summary["stream"]["event_types"]) == (
        {NODE_TYPE: len(IDS)},
        True,
    )
    run_command(*shlex.split(summary["next"][0]["command"])[1:-1], model, "--epochs", "1", "--threads", "1")

    run_command("score", model, later, "--events", later, "-o", scored)
    written = parse_csv(Path(scored).read_text()).drop(columns="score")
    pd.testing.assert_frame_equal(written, log[120:].reset_index(drop=True))
    observed = json.loads(run_command("observe", model, later, "--json"))
    assert (observed["events"], observed["new_nodes"]) == (30, 0)
    recommended = parse_csv(run_command("recommend", model, "--type", EVENT_TYPE, "--", *IDS))
    assert set(recommended["src"]) == set(recommended["dst"]) == set(IDS)
    assert parse_csv(run_command("embed", model, "--", *IDS))["node"].tolist() == IDS
    for id in IDS:
        assert parse_csv(run_command("embed", model, "--", id))["node"].tolist() == [id]
    for src, dst in zip(IDS[::2], IDS[1::2], strict=False):
        explained = json.loads(run_command("explain", model, "--type", EVENT_TYPE, "--json", "--", src, dst))
        assert [explained[key] for key in ("src", "dst", "type", "cold_start")] == [src, dst, EVENT_TYPE, False]
    assert f"{IDS[2]} -{EVENT_TYPE}-> {IDS[3]} scores" in run_command("explain", model, *IDS[2:4], "--type", EVENT_TYPE)


def test_control_characters_in_an_inferred_node_type_are_escaped(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    Path("log.csv").write_text("who\x1b[2J,dst,time\na,b,1\n")
    main(["train", "links", "log.csv", "--src", "1", "-o", "model"])
    progress = capsys.readouterr().err
    assert "Read 1 event" in progress
    assert "\x1b" not in progress
