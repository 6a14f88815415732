"""Help, the version, completion and the config file."""

import re
import subprocess
import sys
from importlib.metadata import version
from pathlib import Path
from pkgutil import resolve_name

import pytest

import graphtide as gt
from graphtide.cli import COMMANDS, IRREGULAR_FLAGS, app, main
from graphtide.cli.arguments.help_groups import ABLATION_SWITCHES, COMMON_OPTIONS

from simulated import simulate_messages, simulate_sensors


@pytest.fixture(autouse=True)
def change_to_tmp_path(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def test_help_and_version_import_no_command():
    script = "import sys; from graphtide.cli import main; main(['--help']); main(['--version']); print(*sys.modules)"
    stdout = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=True).stdout.split()
    assert {version("graphtide"), *(command_name.split()[0] for command_name in COMMANDS)} <= set(stdout)
    assert not {"pydantic", "numpy", "graphtide.cli.arguments.options"} & set(stdout)


def test_each_command_is_listed_by_its_own_summary_and_is_in_the_docs():
    page = (Path(__file__).parents[2] / "docs/command-line.md").read_text("utf-8")
    for command_name, (target, summary) in COMMANDS.items():
        assert resolve_name(f"graphtide.cli.{target}").__doc__.splitlines()[0] == summary
        assert f"| `{command_name}" in page


def test_bash_completes_a_flag(capsys):
    assert main(["completion", "bash"]) == 0
    Path("script").write_text(capsys.readouterr().out)
    request = "COMP_WORDS=(graphtide train links --batch); COMP_CWORD=3; _graphtide; echo ${COMPREPLY[@]}"
    stdout = subprocess.run(["bash", "-c", f". ./script; {request}"], capture_output=True, text=True, check=True).stdout
    assert stdout.split() == ["--batch-size"]


def test_flags_override_the_config_file():
    simulate_messages(100).rename(columns={"time": "when"}).to_csv("log.csv", index=False)
    lines = 'output = "m"', 'time = "when"', "epochs = 9", "neighbors = [9, 9]", "batch_size = 40", "head-width = 8"
    Path("a.toml").write_text("\n".join([*lines, "refit = false", "memory = true", "threads = 1"]))
    assert main(["train", "links", "log.csv", "--epochs=1", "--config", "a.toml", "--neighbors=4", "--no-memory"]) == 0
    expected = gt.LinkSettings(epochs=1, neighbors=(4,), batch_size=40, head_width=8, refit=False, memory=False)
    assert gt.load("m").settings == expected


def test_train_nodes_reads_a_config_file():
    simulate_sensors(40).to_csv("speeds.csv", index=False)
    Path("a.toml").write_text('target = ["speed"]\nwindow = 3\nepochs = 1\nthreads = 1')
    assert main(["train", "nodes", "speeds.csv", "-o", "m", "--config", "a.toml"]) == 0
    assert gt.load("m").settings == gt.ForecastSettings(window=3, epochs=1)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("epoch = 2", '"[epoch]" from a.toml. Did you mean --epochs?'),
        ("score = 2", 'Unknown option: "[score]"'),
        ("[train.links]\nepochs = 2", 'Unknown option: "[train][links][epochs]"'),
        ("epochs: 2", "Cannot read a.toml as TOML"),
        ("epochs = 0", "epochs cannot be"),
        ('epochs = "many"', "many"),
        ('config = "b.toml"', "cannot be set"),
        (None, "Cannot read a.toml"),
    ],
)
def test_invalid_config_file_is_a_usage_error(capsys, text, message):
    if text:
        Path("a.toml").write_text(text)
    assert main(["train", "links", "log.csv", "-o", "m", "--config", "a.toml"]) == 2
    assert message in capsys.readouterr().err


def get_argument_names(command_name):
    command = app.parse_commands(command_name)[1][-1]
    return {
        name
        for argument in command.assemble_argument_collection(default_parameter=app.default_parameter)
        for name in argument.names
    }


def read_help_groups(command_name, capsys):
    """The first flag of each row of `--help`, by panel title."""
    assert main([*command_name.split(), "--help"]) == 0
    panels = re.findall(r"╭─ ([\w ]+) ─(.*?)╰", capsys.readouterr().out, re.DOTALL)
    return {title: re.findall(r"^│ (?:[* ]  )?(--[\w-]+)", body, re.MULTILINE) for title, body in panels}


@pytest.mark.parametrize(
    ("command_name", "common", "ablation"),
    [("train links", "--src", "--memory"), ("train nodes", "--window", "--implicit")],
)
def test_train_help_lists_every_option_in_groups(capsys, command_name, common, ablation):
    groups = read_help_groups(command_name, capsys)
    titles = ["Common options", "Input options", "Run options", "Tuning options", "Ablation switches"]
    assert list(groups) == ["Arguments", *titles]
    assert len(groups["Common options"]) <= 15
    assert "--overwrite" in groups["Common options"]
    for title, flag in zip(titles, (common, "--encoding", "--workers", "--learning-rate", ablation), strict=True):
        assert flag in groups[title]
    expected = {name for name in get_argument_names(command_name) if re.match("--(?!no-)", name)}
    assert {flag for flags in groups.values() for flag in flags} == expected


def test_help_groups_name_only_existing_options():
    flags = get_argument_names("train links") | get_argument_names("train nodes") | get_argument_names("train labels")
    assert not {f"--{name.replace('_', '-')}" for name in (*COMMON_OPTIONS, *ABLATION_SWITCHES)} - flags


def test_irregular_flags_exist_in_their_commands():
    for command_name, flags in IRREGULAR_FLAGS.items():
        assert set(flags.values()) <= get_argument_names(command_name)
