"""The option groups in `--help` of the `train` commands, defined by field name."""

lazy from cyclopts.help import DefaultFormatter, HelpEntry, HelpPanel
lazy from rich.console import Console, ConsoleOptions

lazy from graphtide.data.schema import EventColumns, SnapshotColumns
lazy from graphtide.runtime.options import TrainingOptions

COMMON_OPTIONS = (
    *("output", "overwrite", "src", "dst", "time", "type", "edges", "target", "labels", "features", "every"),
    *("model", "window", "horizon", "epochs", "json", "config"),
    *("label", "activity", "label_delay", "exclude"),
)
ABLATION_SWITCHES = (
    *("relations", "event_encoder", "memory", "aggregator", "propagation", "semantic_attention", "layers"),
    *("embed_neighbors", "joint_neighborhood", "distance_encoding", "own_state", "decoder_ages", "bucket_times"),
    *("statistics", "tastes", "ranking_loss", "average_weights"),
    *("implicit", "direct_path", "from_level", "calendar", "profiles", "leaders", "label_inputs"),
    *("seasonal_lags", "node_embeddings", "neighbor_features", "ensemble"),
)
_TABLE_OPTIONS = (
    *("node_table", "node_features", "categorical", "label_node", "label_column"),
    *("known_features", "holidays", "periods"),
)


def print_grouped_options(console: Console, options: ConsoleOptions, panel: HelpPanel) -> None:
    """A cyclopts help formatter that splits the panel of options. An unlisted option is a tuning option."""
    if panel.title != "Parameters":
        return DefaultFormatter()(console, options, panel)
    entries = {entry.positive_names[0].removeprefix("--").replace("-", "_"): entry for entry in panel.entries}

    def pop_entries(*field_names: str) -> list[HelpEntry]:
        return [entries.pop(name) for name in field_names if name in entries]

    ablation_entries = pop_entries(*ABLATION_SWITCHES)
    groups = {
        "Common options": pop_entries(*COMMON_OPTIONS),
        "Input options": pop_entries(*EventColumns.model_fields, *SnapshotColumns.model_fields, *_TABLE_OPTIONS),
        "Run options": pop_entries(*TrainingOptions.model_fields),
        "Tuning options": list(entries.values()),
        "Ablation switches": ablation_entries,
    }
    for title, group in groups.items():
        DefaultFormatter()(console, options, panel.copy(title=title, entries=group))
    return None
