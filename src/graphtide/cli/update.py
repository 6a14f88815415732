"""`update`."""

from pathlib import Path
from typing import Any

from graphtide.cli.arguments.options import DEFAULT_RUN, ChangedNodeTable, EventId, RunFlags, SkipLate, TableArgument
from graphtide.cli.observation import ObservedFiles, observe_files
from graphtide.errors import InputError, NoNewDataError
from graphtide.registry import attach, call_with_inputs, get_model_kind, load
from graphtide.storage import model_directory
lazy from graphtide.links.predictor import LinkPredictor


def update_model(
    model: Path,
    later: list[TableArgument] | None = None,
    /,
    *,
    edges: list[TableArgument] | None = None,
    labels: TableArgument | None = None,
    event_id: EventId = None,
    node_table: ChangedNodeTable = None,
    skip_late: SkipLate = False,
    run: RunFlags = DEFAULT_RUN,
) -> None:
    """Train a model incrementally on new data, and save it in place.

    Repeating an update has no effect. A link model accepts queries and events while it trains.

    Args:
        model: The model directory.
        later: Later readings for a node model. New events for a link or label model, which also trains on
            observed events.
        edges: Later edges, for a node model.
        labels: New or corrected labels, for a classifier or a model of node labels.
    """
    kind = get_model_kind(model)
    options: dict[str, Any] = dict(run) | {"progress": True}
    if not kind.is_attachable:
        inputs = {kind.table_parameter: later, "edges": edges, "labels": labels, "node_table": node_table}
        inputs_for_links = {"event_id": event_id, "skip_late": skip_late or None}
        print(_train_and_save(model, inputs | inputs_for_links, options))
        return
    if edges or labels:
        raise InputError(f"{model} takes only events, so --edges and --labels do not apply. Omit them.")
    if not later and (event_id or node_table):
        raise InputError("--event-id and --node-table apply to a table of events. Give that table after the model.")
    predictor, observed = attach(model, **options), None
    if later:
        observed = observe_files(predictor, later, None, event_id, node_table, skip_late)
        print(observed, flush=True)  # The events are stored even if the training fails.
    print(_train_attached(model, predictor, observed))


def _train_attached(path: Path, model: LinkPredictor, observed: ObservedFiles | None) -> str:
    """`partial_fit` trains on a snapshot, and locks the directory only to merge newer events and save."""
    previous_count = model.report.incremental_events
    try:
        model.partial_fit()
    except NoNewDataError:
        if observed and (observed.events or observed.node_features):
            return "There are no new events to train on, so the weights are unchanged."
        return "Nothing changed. There are no new events to train on."
    return f"Trained on {model.report.incremental_events - previous_count:,} new events, and saved the model to {path}"


def _train_and_save(path: Path, inputs: dict[str, Any], options: dict[str, Any]) -> str:
    if not any(inputs.values()) and model_directory.read_model_kind(path) != "labels":
        raise InputError(
            f"To update {path}, give later readings, or for a classifier --labels, --edges or --node-table."
        )
    # Hold the lock from load to save, so that a concurrent update waits and then starts from this one's result.
    with model_directory.lock_model(path, model_directory.read_model_kind(path), to_write=True):
        model = load(path, **options)
        try:
            call_with_inputs(model, "partial_fit", inputs)
        except NoNewDataError as error:
            return f"Nothing changed. {error}"
        model.save(path)
    return f"Trained on the new data, and saved the model to {path}"
