"""Learning on graphs that change over time. Imports are lazy, so that `--help` does not wait for torch."""

from graphtide.errors import ConvergenceError, DeviceError, GraphtideError, InputError, ModelFolderError, WorkerError
lazy from graphtide.data.events import Events
lazy from graphtide.data.readers.events import read_events
lazy from graphtide.data.readers.snapshots.reader import read_snapshots
lazy from graphtide.data.simulate import simulate_events
lazy from graphtide.data.snapshots import Snapshots
lazy from graphtide.io.sql_query import SqlQuery
lazy from graphtide.labels.anomalies import score_anomalies
lazy from graphtide.labels.predictor import LabelPredictor
lazy from graphtide.labels.settings import LabelSettings
lazy from graphtide.links.feed import Feed
lazy from graphtide.links.models.htgraph.network import HTGraph
lazy from graphtide.links.predictor import LinkPredictor
lazy from graphtide.links.settings import LinkSettings
lazy from graphtide.links.tgb import evaluate_tgb
lazy from graphtide.nodes.classification.classifier import NodeClassifier
lazy from graphtide.nodes.forecasting.regressor import NodeRegressor
lazy from graphtide.nodes.models.idgnn.adjacency import Graphs
lazy from graphtide.nodes.models.idgnn.encoder import IDGNN
lazy from graphtide.nodes.settings import ClassSettings, ForecastSettings
lazy from graphtide.registry import attach, load

__all__ = [
    "IDGNN",
    "ClassSettings",
    "ConvergenceError",
    "DeviceError",
    "Events",
    "Feed",
    "ForecastSettings",
    "Graphs",
    "GraphtideError",
    "HTGraph",
    "InputError",
    "LabelPredictor",
    "LabelSettings",
    "LinkPredictor",
    "LinkSettings",
    "ModelFolderError",
    "NodeClassifier",
    "NodeRegressor",
    "Snapshots",
    "SqlQuery",
    "WorkerError",
    "attach",
    "evaluate_tgb",
    "load",
    "read_events",
    "read_snapshots",
    "score_anomalies",
    "simulate_events",
]
