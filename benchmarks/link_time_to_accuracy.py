"""Measure test AP against training time, for graphtide and its peers on one stream.

All models train on the first 70% of the events, observe the next 15%, and are tested on the last 15% against the
same uniform negatives. graphtide and LightGBM also use some of the middle 15% for early stopping.
The neural peers' and graphtide's seconds are those of their training epochs; LightGBM's are its whole fit.
The chart shows graphtide's whole fit too, including head fine-tuning and the report.
"""

import argparse
import json
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd
from harness.event_streams import STREAM_READERS, read_stream
from harness.link_evaluation import LinkEvaluation, compute_ap
from harness.output import print_table
from harness.peer_process import call_peer, to_column_arrays
from harness.timing import time_call
from matplotlib.figure import Figure
from matplotlib.ticker import NullFormatter

import graphtide as gt

PAPER_UCI_AP = 0.9358  # from the HT-Graph paper
# One graphtide fit per point. The first is one epoch without head fine-tuning, and the last has the defaults.
FIT_SETTINGS = {"epochs": 1, "polish": 0}, {"epochs": 1}, {"epochs": 2}, {"epochs": 4}, {}
WARM_UP_EVENT_COUNT = 600


class ModelSpec(NamedTuple):
    label: str
    color: str
    class_name: str | None = None  # of a neural peer


MODELS = {
    "graphtide": ModelSpec("graphtide", "#0b62a4"),
    "lightgbm": ModelSpec("Boosted trees", "#3d8b4f"),
    "pyg-tgn": ModelSpec("TGN (PyG)", "#c8691c", "pyg_tgn:TGN"),
    "tgm-tgn": ModelSpec("TGN (TGM)", "#8a5a9e", "tgm_tgn:TGN"),
    "tgm-tpnet": ModelSpec("TPNet (TGM)", "#b23a48", "tgm_tpnet:TPNet"),
}


class CurvePoint(NamedTuple):
    epoch_count: int
    train_seconds: float  # cumulative
    ap: float
    fit_seconds: float | None = None  # including preprocessing, validation and the report


class LearningCurve(NamedTuple):
    train_event_count: int
    points: list[CurvePoint]


class CurveBenchmark:
    """One stream with the split, negatives and time budget that all models use."""

    def __init__(self, stream: pd.DataFrame, thread_count: int, time_budget: float, seed: int) -> None:
        self.evaluation = LinkEvaluation(stream, mrr_event_count=1)
        self.thread_count, self.time_budget, self.seed = thread_count, time_budget, seed
        self.train_end = int(np.searchsorted(stream["time"], stream["time"].quantile(0.7)))

    def measure_curve(self, name: str, warm_up: CurveBenchmark) -> LearningCurve:
        mask = self.evaluation.ap_mask
        if name == "graphtide":
            next(warm_up._fit_graphtide())
            points = list(self._fit_graphtide())
        elif name == "lightgbm":
            arguments = self._build_lightgbm_arguments(), warm_up._build_lightgbm_arguments()
            seconds, scores = call_peer("lightgbm_links:fit_and_score", *arguments)
            points = [CurvePoint(1, seconds, compute_ap(scores, mask))]
        else:
            arguments = self._build_neural_arguments(name), warm_up._build_neural_arguments(name)
            epochs = enumerate(call_peer("neural_link_model:record_learning_curve", *arguments), 1)
            points = [CurvePoint(epoch, seconds, compute_ap(logits.T, mask)) for epoch, (seconds, logits) in epochs]
        return LearningCurve(self.train_end, points)

    def _fit_graphtide(self) -> Iterator[CurvePoint]:
        evaluation = self.evaluation
        validation_from = evaluation.past_events["time"][self.train_end]
        for settings in FIT_SETTINGS:
            model = gt.LinkPredictor(
                threads=self.thread_count,
                seed=self.seed,
                horizon=0,
                refit=False,
                validation_from=validation_from,
                **settings,
            )
            fit_seconds, _ = time_call(model.fit, evaluation.past_events)
            train_seconds = sum(epoch.train_seconds for epoch in model.report.epochs)
            scores = model.score(evaluation.ap_queries, events=evaluation.test_events)["score"].to_numpy()
            yield CurvePoint(
                len(model.report.epochs), train_seconds, compute_ap(scores, evaluation.ap_mask), fit_seconds
            )
            if train_seconds > self.time_budget:
                return

    def _build_lightgbm_arguments(self) -> dict:
        return {
            "past_events": to_column_arrays(self.evaluation.past_events),
            "test_events": to_column_arrays(self.evaluation.test_events),
            "queries": to_column_arrays(self.evaluation.ap_queries),
            "thread_count": self.thread_count,
            "seed": self.seed,
            "train_end": self.train_end,
        }

    def _build_neural_arguments(self, name: str) -> dict:
        # The test events are taken from `ap_queries`, which orders simultaneous events differently from the stream.
        positives, negatives = self.evaluation.ap_queries[::2], self.evaluation.ap_queries[1::2]
        stream = pd.concat([self.evaluation.past_events, positives])
        codes, ids = pd.factorize(pd.concat([stream["src"], stream["dst"]]))
        return {
            "class_name": MODELS[name].class_name,
            "src": codes[: len(stream)],
            "dst": codes[len(stream) :],
            "time": stream["time"].to_numpy(),
            "negatives": ids.get_indexer(negatives["dst"]),
            "train_end": self.train_end,
            "test_start": len(self.evaluation.past_events),
            "time_budget": self.time_budget,
            "thread_count": self.thread_count,
            "seed": self.seed,
        }


def print_summary(title: str, curves: dict[str, LearningCurve], paper_ap: float | None) -> None:
    rows = []
    for name, (train_event_count, points) in curves.items():
        (epoch_count, seconds, last_ap, _), best = points[-1], max(points, key=lambda point: point.ap)
        rate = round(train_event_count * epoch_count / seconds)
        rows.append((MODELS[name].label, rate, epoch_count, f"{seconds:.1f}", last_ap, best.ap, best.epoch_count))
    print("The best epoch is selected on the test events, so its AP is optimistic.")
    print_table([title, "events/s", "epochs", "seconds", "last AP", "best AP", "best epoch"], rows)
    if "graphtide" not in curves:
        return
    points = curves["graphtide"].points
    rows = [(point.epoch_count, f"{point.train_seconds:.2f}", f"{point.fit_seconds:.2f}", point.ap) for point in points]
    print_table(["graphtide epochs", "training seconds", "fit seconds", "AP"], rows)
    if paper_ap:
        first = next((point for point in points if point.ap > paper_ap), None)
        outcome = f"after epoch {first.epoch_count}, in a fit of {first.fit_seconds:.2f} s" if first else "in no fit"
        print(f"graphtide exceeds the HT-Graph paper's AP of {paper_ap} {outcome}.")
        if "pyg-tgn" in curves:
            last = curves["pyg-tgn"].points[-1]
            print(f"One epoch of PyTorch Geometric's TGN takes {last.train_seconds / last.epoch_count:.2f} s.")


def save_chart(title: str, curves: dict[str, LearningCurve], paper_ap: float | None, path: Path) -> None:
    figure = Figure(figsize=(6.4, 3.4), dpi=150, layout="constrained")
    axes, endpoints = figure.subplots(), []
    for name, (_, points) in curves.items():
        seconds, aps = [point.fit_seconds or point.train_seconds for point in points], [point.ap for point in points]
        axes.plot(seconds, aps, "o-", color=MODELS[name].color, markersize=3 if len(points) > 1 else 5, linewidth=1.4)
        endpoints.append((aps[-1], seconds[-1], name))
    if paper_ap:
        axes.axhline(paper_ap, color="0.6", linewidth=0.8, linestyle="--", zorder=0)
        transform = axes.get_yaxis_transform()
        axes.text(0.01, paper_ap, "HT-Graph paper", transform=transform, color="0.4", fontsize=8, va="bottom")

    axes.set(xscale="log", xlabel="Training time, seconds", ylabel="Test AP")
    axes.set_title(title, loc="left", fontsize=10)
    axes.margins(y=0.1)
    axes.xaxis.set_major_formatter("{x:g}")
    axes.xaxis.set_minor_formatter(NullFormatter())
    axes.spines[["top", "right"]].set_visible(False)

    # Each label is right of its curve's last point, and is moved down if it would overlap a higher label.
    min_spacing, label_positions = 0.055 * np.ptp(axes.get_ylim()), []
    for ap, seconds, name in sorted(endpoints, reverse=True):
        label_y = min([ap, *(y - min_spacing for x, y in label_positions if 0.2 < x / seconds < 5)])
        axes.text(1.1 * seconds, label_y, MODELS[name].label, color=MODELS[name].color, fontsize=9, va="center")
        label_positions.append((seconds, label_y))
    figure.savefig(path)


def read_results(path: Path) -> tuple[dict, dict[str, LearningCurve]]:
    saved = json.loads(path.read_text())
    return saved["configuration"], {
        name: LearningCurve(curve["train_event_count"], [CurvePoint(**point) for point in curve["points"]])
        for name, curve in saved["curves"].items()
    }


def write_results(path: Path, configuration: dict, curves: dict[str, LearningCurve]) -> None:
    serialized = {
        name: {"train_event_count": train_event_count, "points": [point._asdict() for point in points]}
        for name, (train_event_count, points) in curves.items()
    }
    path.write_text(json.dumps({"configuration": configuration, "curves": serialized}, indent=1) + "\n")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("stream", nargs="?", default="uci", choices=STREAM_READERS)
    parser.add_argument("--models", nargs="+", default=list(MODELS), choices=MODELS)
    parser.add_argument("--seconds", type=float, default=120, help="training budget per model; one epoch always runs")
    parser.add_argument("--events", type=int, help="use only this many of the stream's first events")
    parser.add_argument("--threads", type=int, default=2)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--results", type=Path, metavar="FILE.json", help="merge the results into this file")
    parser.add_argument("--redraw", action="store_true", help="print and plot --results without training")
    parser.add_argument("--chart", type=Path, metavar="FILE.png")
    options = parser.parse_args()

    configuration, curves = {key: getattr(options, key) for key in ("stream", "events", "threads", "seed")}, {}
    if options.results and options.results.exists():
        saved_configuration, curves = read_results(options.results)
        if saved_configuration != configuration and not options.redraw:
            parser.error(f"{options.results} has results for {saved_configuration}. Pass another --results file.")
        configuration = saved_configuration
    elif options.redraw:
        parser.error("--redraw requires an existing --results file.")

    if not options.redraw:
        stream = read_stream(options.stream)[: options.events]
        warm_up = CurveBenchmark(stream[:WARM_UP_EVENT_COUNT], options.threads, 0, options.seed)
        benchmark = CurveBenchmark(stream, options.threads, options.seconds, options.seed)
        for name in options.models:
            curves[name] = benchmark.measure_curve(name, warm_up)
            if options.results:
                write_results(options.results, configuration, curves)

    event_limit = configuration["events"]
    title = configuration["stream"] + (f", first {event_limit:,} events" if event_limit else "")
    paper_ap = PAPER_UCI_AP if title == "uci" else None
    print_summary(title, curves, paper_ap)
    if options.chart:
        save_chart(title, curves, paper_ap, options.chart)


if __name__ == "__main__":
    main()
