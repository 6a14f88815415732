import base64
import html
import json
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path
from xml.etree import ElementTree

import matplotlib
import pytest

import graphtide as gt
from graphtide.cli import main
from graphtide.reporting.comparison import compare_with_best_baseline, summarize_comparisons

from simulated import build_roads, simulate_contacts, simulate_messages, simulate_sensors

SAVED = Path(__file__).parents[1] / "saved" / "format-1"
MARKUP = "\"'></td><script>document.title='ran'</script><b id=mine>{{7*7}}"
NAMES = [MARKUP, r"_$\frac{$ 東京 שלום", "long" * 60]


@pytest.fixture(scope="module")
def reports():
    log = simulate_messages(400)
    log["type"] = log["type"].map({"call": NAMES[0], "mail": NAMES[1]}).where(log.index % 5 > 0, NAMES[2])
    ids = {f"s{index}": name for index, name in enumerate(NAMES)}
    series = gt.read_snapshots(
        simulate_sensors(40, 3).replace(ids).rename(columns={"speed": MARKUP}), build_roads(3).replace(ids)
    )
    contact_log, labels = simulate_contacts()
    labels["label"] = [NAMES[node % 3] for node in labels["node"]]
    settings = {"epochs": 2, "refit": False, "threads": 1}
    return {
        "links": gt.LinkPredictor(**settings).fit(log).report,
        "forecasts": gt.NodeRegressor(window=4, horizon=2, interval=0.8, **settings).fit(series, MARKUP).report,
        "classes": gt.NodeClassifier(**settings).fit(gt.read_events(contact_log).snapshots(every="1d"), labels).report,
    }


@pytest.fixture(scope="module")
def pages(reports):
    return {kind: report.to_html(title=MARKUP) for kind, report in reports.items()}


@pytest.mark.parametrize(
    ("model_values", "expected"),
    [
        ((0.9, 0.9), "beats every baseline"),
        ((0.801, 0.799), "only ties"),
        ((0.6, 0.6), "loses to a simple baseline"),
        ((0.9, 0.6), "loses to a baseline on 1 of 2 metrics, and wins on 1"),
        ((0.9, 0.8), "ties with the best baseline on 1 of 2"),
        ((None, None), "no metric on which to compare"),
    ],
)
def test_headline_compares_with_the_best_baseline(model_values, expected):
    baselines = {"weak": 0.5, "strong": 0.8, "absent": None}
    assert (
        expected
        in summarize_comparisons(
            [comparison for value in model_values for comparison in compare_with_best_baseline("AP", value, baselines)]
        )[1]
    )


def test_lower_error_wins_and_min_gain_does_not_turn_a_loss_into_a_tie():
    assert compare_with_best_baseline("MAE", 1.5, {"a": 1.0, "b": 2.0}, lower_is_better=True) == [
        ("MAE", 1.5, "a", 1.0, "loss")
    ]
    assert [
        compare_with_best_baseline("accuracy", model_value, {"a": 0.8}, min_gain=0.15)[0].outcome
        for model_value in (0.7, 0.9)
    ] == ["loss", "tie"]


def test_page_is_self_contained_and_escapes_names(pages):
    for page in pages.values():
        assert "<script" not in page
        assert all(name in html.unescape(page) for name in NAMES)
        for url in re.findall(r'(?:src|href)="([^"]*)"', page):
            assert ElementTree.fromstring(base64.b64decode(url.removeprefix("data:image/svg+xml;base64,"))).tag


def test_rendering_neither_reads_nor_modifies_rc_params(reports, pages):
    with matplotlib.rc_context({"text.usetex": True, "font.size": 30}):
        assert reports["classes"].to_html(title=MARKUP) == pages["classes"]
        assert matplotlib.rcParams["font.size"] == 30


def test_hundreds_of_classes_and_relations(reports):
    confusion = {f"c{n}": {f"c{n}": 1 + n % 7, f"c{(n + 1) % 500}": 1} for n in range(500)}
    page = reports["classes"].model_copy(update={"confusion": confusion}).to_html()
    matrix = page[page.index('<table class="matrix">') :].split("</table>")[0]
    counts = [int(count.replace(",", "")) for count in re.findall(r">([\d,]+)</td>", matrix)]
    assert len(counts) == 15 * 15
    assert sum(counts) == sum(sum(row.values()) for row in confusion.values())
    assert ">c499<" in page
    links = reports["links"]
    test = links.test.model_copy(update={"by_relation": {f"r{n}": links.test for n in range(400)}})
    assert ">r399<" in links.model_copy(update={"test": test}).to_html()


def test_the_confusion_matrix_agrees_with_the_accuracy(reports):
    report = reports["classes"]
    assert sum(sum(row.values()) for row in report.confusion.values()) == report.test.nodes
    correct_count = sum(row.get(name, 0) for name, row in report.confusion.items())
    assert correct_count / report.test.nodes == report.test.accuracy


def test_forecast_sample_matches_the_test_metrics_and_is_bounded():
    def fit_report(readings, **settings):
        model = gt.NodeRegressor(window=4, epochs=1, refit=False, **settings)
        return model.fit(gt.read_snapshots(readings, build_roads(readings["node"].nunique())), "speed").report

    report = fit_report(simulate_sensors(40, 3).drop(index=[110, 111]))
    pairs = [pair for series in report.sample.series for pair in zip(series.truth, series.forecast, strict=True)]
    errors = [abs(truth - forecast) for truth, forecast in pairs if truth is not None]
    assert sum(errors) / len(errors) == pytest.approx(report.test["speed"].mae, rel=1e-4)
    assert report.sample.times[0] == report.test_from
    sample = fit_report(simulate_sensors(150), test_from="2024-03-02").sample
    assert [len(series.forecast) for series in sample.series] == [100] * 4


@pytest.mark.parametrize("kind", ["links", "forecasts", "classes"])
def test_format_1_model_renders(kind, tmp_path):
    model = shutil.copytree(SAVED / kind, tmp_path / "model")
    assert main(["report", str(model), "-o", str(tmp_path / "page.html")]) == 0
    assert "Learning curves" in (tmp_path / "page.html").read_text("utf-8")


def test_report_command_does_not_import_torch(tmp_path):
    code = (
        "import sys; from graphtide.cli import main; "
        "assert not any(main(['report', model]) for model in sys.argv[1:]); assert 'torch' not in sys.modules"
    )
    models = [shutil.copytree(SAVED / kind, tmp_path / kind) for kind in ("links", "forecasts", "classes")]
    process = subprocess.run([sys.executable, "-c", code, *models], capture_output=True, check=True)
    assert process.stdout.count(b"<!doctype html>") == 3


def test_report_command_rejects_invalid_outputs_and_corrupt_models(tmp_path, capsys):
    model = shutil.copytree(SAVED / "classes", tmp_path / "model")
    for output, expected in (("log.csv", "ends in .html"), ("absent/page.html", "Cannot write")):
        assert main(["report", str(model), "-o", str(tmp_path / output)]) == 1
        assert expected in capsys.readouterr().err
    next(model.glob("*/report.json")).write_text("{}")
    assert main(["report", str(model)]) == 1
    assert "report.json" in capsys.readouterr().err


# Simulates a notebook. Its script inspects the report pages, in phone-width iframes, and its own style.
NOTEBOOK_PAGE = """<!doctype html><meta charset="utf-8"><body>{frames}<pre id="result"></pre><script>
onload = () => result.textContent = JSON.stringify({{
    margin: getComputedStyle(document.body).margin,
    pages: [...document.querySelectorAll("iframe.page")].map(frame => frame.contentDocument).map(page => ({{
        title: page.title,
        text: page.body.textContent,
        injected: page.querySelectorAll("script, #mine").length,
        loaded: [...page.images].map(image => image.naturalWidth > 0),
        overflows: page.documentElement.scrollWidth > page.documentElement.clientWidth,
    }})),
}})</script>"""


@pytest.mark.skipif(not shutil.which("chromium"), reason="chromium is not on PATH")
def test_pages_render_in_chromium(reports, pages, tmp_path):
    frames = [f'<iframe class="page" width="375" srcdoc="{html.escape(page)}"></iframe>' for page in pages.values()]
    host = tmp_path / "host.html"
    host.write_text(NOTEBOOK_PAGE.format(frames="".join(frames) + reports["classes"]._repr_html_()), "utf-8")
    flags = "headless disable-gpu disable-quic no-first-run disable-background-networking disable-component-update"
    flags += " disable-sync dump-dom" + " no-sandbox" * (hasattr(os, "geteuid") and os.geteuid() == 0)
    command = ["chromium", *(f"--{flag}" for flag in flags.split()), f"--user-data-dir={tmp_path}/profile"]
    dom = subprocess.run([*command, host.as_uri()], capture_output=True, check=True, timeout=90).stdout.decode()
    result = json.loads(html.unescape(re.search(r'<pre id="result">(.*?)</pre>', dom, re.DOTALL)[1]))
    assert result["margin"] == "8px"
    assert len(result["pages"]) == 3
    for page in result["pages"]:
        assert page["title"].startswith(MARKUP)
        assert all(name in page["text"] for name in NAMES)
        assert (page["injected"], set(page["loaded"]), page["overflows"]) == (0, {True}, False)
