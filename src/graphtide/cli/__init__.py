"""The command line. A command's module is imported only when it runs, so that `--help` is fast."""

import atexit
import gc
import os
import sys
from collections.abc import Sequence
from contextlib import nullcontext
lazy from importlib.metadata import version

from cyclopts import App, CoercionError, CycloptsError, MissingArgumentError, Parameter
lazy from pydantic import ValidationError

from graphtide.cli.arguments.config import apply_config_file
from graphtide.cli.arguments.help_groups import print_grouped_options
from graphtide.errors import GraphtideError, use_flag_names
from graphtide.io.sql_query import SqlQuery, is_url, redact_passwords
from graphtide.reporting.tables import escape_unprintable
lazy from graphtide.settings import format_validation_error

# Each command's "module:function", and the first line of its docstring, which `--help` lists without importing it.
COMMANDS = {
    "inspect": ("inspection.command:inspect_tables", "Summarize a table, and suggest the command that trains on it."),
    "train links": ("train:train_links", "Train a link prediction model on a table of events."),
    "train nodes": ("train:train_nodes", "Train a model that forecasts node readings or classifies nodes."),
    "train labels": (
        "labels:train_labels",
        "Train a model that predicts labels of events or nodes, or future activity.",
    ),
    "score": ("links:score_pairs", "Score pairs of nodes. A higher score means a more likely link."),
    "recommend": ("links:recommend_destinations", "Write the top-k destinations of source nodes."),
    "similar": ("links:find_similar_nodes", "Write the most similar nodes of each node."),
    "observe": ("links:observe_events", "Add events to a link or label model, without training."),
    "forget": ("links:forget_events", "Remove events or nodes from a link model."),
    "embed": ("links:embed_nodes", "Write node embeddings."),
    "explain": ("explain:explain_prediction", "Explain the score of one pair, or one prediction."),
    "predict": ("predict:predict_nodes", "Write a node model's forecasts or classes, or a label model's predictions."),
    "evaluate": ("evaluate:evaluate_model", "Evaluate a model and the baselines on unseen data."),
    "update": ("update:update_model", "Train a model incrementally on new data, and save it in place."),
    "report": ("report:write_report", "Write a model's report as one HTML page."),
    "serve": ("serve:serve_model", "Serve a model over HTTP."),
    "demo": ("demo:run_demo", "Train on real data sets that are installed with graphtide, and print the reports."),
    "completion": ("completion:print_completion_script", "Print a shell completion script."),
}
# By command, the Python parameters that error messages must not spell as `--parameter-name`.
IRREGULAR_FLAGS = {
    "inspect": {"events": "EVENTS"},
    "train links": {"events": "EVENTS"},
    "train nodes": {"readings": "READINGS", "columns": "--features", "label": "--label-column"},
    "train labels": {"events": "EVENTS"},
    "score": {"pairs": "QUERIES", "queries": "QUERIES"},
    "recommend": {"k": "-k", "nodes": "--nodes-from"},
    "similar": {"k": "-k", "nodes": "--nodes-from"},
    "observe": {"events": "EVENTS"},
    "embed": {"nodes": "--nodes-from"},
    "explain": {"src": "SRC", "dst": "DST", "node": "SRC"},
    "predict": {"readings": "READINGS", "events": "READINGS", "start": "--from", "nodes": "--nodes-from"},
    "evaluate": {"events": "LATER", "readings": "LATER"},
    "update": {"events": "LATER", "readings": "LATER"},
}

app = App(
    name="graphtide",
    help="Learn from graphs that change over time.",
    version=lambda: version("graphtide"),
    # Importing a Markdown parser would take a quarter of the time of `--help`.
    help_format="plaintext",
    default_parameter=Parameter(negative_iterable=(), negative_none=(), consume_multiple=True),
    result_action="return_value",
)
app.command(
    App(
        name="train",
        help="Train a model, print its report, and save it.",
        config=apply_config_file,
        help_formatter=print_grouped_options,
    )
)
for _command_name, (_target, _summary) in COMMANDS.items():
    _parent, _, _name = _command_name.rpartition(" ")
    (app[_parent] if _parent else app).command(
        f"graphtide.cli.{_target}", name=_name, help=_summary, help_format="markdown"
    )


def run_program() -> int:
    """The process entry point: `main` with fewer full garbage collections, and without the interpreter's finalization.

    The collections would take a third of a short command, and unloading torch and LLVM another tenth.
    """

    def exit_process() -> None:
        if exit_code is not None:
            sys.stdout.flush()
            sys.stderr.flush()
            os._exit(exit_code)

    exit_code: int | None = None
    atexit.register(exit_process)  # It runs after threads are joined, and after the handlers that `main` registers.
    gc.set_threshold(*gc.get_threshold()[:2], 1000)
    exit_code = main()
    return exit_code


def main(arguments: Sequence[str] | None = None) -> int:
    """Run a command. Returns 0 on success, 1 for invalid input, 2 for invalid usage and 130 after Ctrl-C."""
    try:
        command_name = " ".join(app.parse_commands(arguments)[0])
        irregular_flags = IRREGULAR_FLAGS.get(command_name, {})
        with use_flag_names(irregular_flags):
            try:
                command, bound, _ = app.parse_args(arguments, print_error=False, exit_on_error=False)
            except CycloptsError as error:
                return _print_error(_format_usage_error(error), 2)
        # Errors in HTTP requests must name JSON keys, so `serve` uses flag names only while it starts.
        with nullcontext() if command_name == "serve" else use_flag_names(irregular_flags):
            command(*bound.args, **bound.kwargs)
        sys.stdout.flush()
    except GraphtideError as error:
        return _print_error(str(error), 1)
    except KeyboardInterrupt:
        return _print_error("Interrupted.", 130)
    except BrokenPipeError:
        # The reader closed stdout, as `head` does. Without this, the flush at exit would fail too.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
    return 0


def _format_usage_error(error: CycloptsError) -> str:
    if isinstance(error, CoercionError) and error.argument:
        # For a union type, cyclopts discards the converter's error and quotes the argument, with its password.
        for url in filter(is_url, (token.value for token in error.argument.tokens)):
            SqlQuery(url)  # Raises that error again.
    if isinstance(error, MissingArgumentError):
        is_positional = error.argument is not None and error.argument.field_info.is_positional_only
        return f"{error}{' Files go before the options.' * is_positional}"
    return format_validation_error(error.__cause__) if isinstance(error.__cause__, ValidationError) else str(error)


def _print_error(message: str, exit_code: int) -> int:
    print(f"graphtide: {escape_unprintable(redact_passwords(message))}", file=sys.stderr)
    return exit_code
