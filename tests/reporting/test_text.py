"""The text renderer, and reading saved reports."""

import json
from pathlib import Path

import pytest

from graphtide.links.report import Evaluation
from graphtide.registry import MODEL_KINDS
from graphtide.reporting.tables import format_table

SAVED = Path(__file__).parents[1] / "saved"
RENAMED_KEYS = {
    "train_events": "train_examples",
    "train_windows": "train_examples",
    "validation_loss": "validation_error",
    "rivals": "max_negatives",
    "traces": "series",
    **{f"further_{unit}": f"incremental_{unit}" for unit in ("events", "snapshots", "labels")},
}


def read_saved_json(kind, version=2):
    return json.loads(next(SAVED.glob(f"format-{version}/{kind}/*/report.json")).read_text())


def read_report(kind):
    return MODEL_KINDS[kind].get_report_type().model_validate(read_saved_json(kind))


def assert_values_are_kept(saved, loaded):
    if isinstance(saved, dict):
        for key, value in saved.items():
            assert_values_are_kept(value, loaded[RENAMED_KEYS.get(key, key)])
    elif isinstance(saved, list):
        for saved_item, loaded_item in zip(saved, loaded, strict=True):
            assert_values_are_kept(saved_item, loaded_item)
    else:
        assert saved == loaded


@pytest.mark.parametrize("version", [1, 2])
@pytest.mark.parametrize("kind", ["links", "forecasts", "classes"])
def test_saved_reports_keep_every_value_and_round_trip(kind, version):
    saved, report_type = read_saved_json(kind, version), MODEL_KINDS[kind].get_report_type()
    saved |= {key: 7 for key in saved if key.startswith("further_")}  # The default of 0 would hide a dropped key.
    report = report_type.model_validate(saved)
    assert_values_are_kept(saved, report.model_dump())
    assert report_type.model_validate_json(report.model_dump_json()) == report


def test_table_alignment_and_number_formats():
    table = format_table(["name", "count", "mean"], [["東京", 1234, 0.5], ["b", 1, None]])
    assert table.split("\n") == ["name  count    mean", "東京  1,234  0.5000", "b         1       -"]


def test_table_is_plain_and_unwrapped_in_any_terminal(monkeypatch):
    for name, value in {"COLUMNS": "20", "FORCE_COLOR": "1", "TERM": "dumb"}.items():
        monkeypatch.setenv(name, value)
    names = ["[red]a[/red] :smile: [/]", "long name " * 100 + "end"]
    assert format_table([names[0]], [[name] for name in names]).split("\n") == [names[0], *names]
    assert format_table(["\x1b[2J"], [["a\nb"]]).split("\n") == [r"'\x1b[2J'", r"'a\nb'"]


@pytest.mark.parametrize("kind", ["links", "forecasts", "classes"])
def test_text_report_is_compact_and_has_the_baselines(kind):
    report = read_report(kind)
    text = str(report)
    assert text == repr(report)
    assert all(name in text for name in report.baselines)
    assert len(text.splitlines()) <= 40
    assert "precision" not in text


def test_link_report_names_its_model():
    report = read_report("links")
    assert "HT-Graph" in str(report)
    report = report.model_copy(update={"model_name": "mlp"})
    for output in (str(report), report.to_html(), str(Evaluation(model=report.test, baselines={}, model_name="mlp"))):
        assert "MLP" in output
        assert "HT-Graph" not in output
