"""The evaluation of every link predictor: train on the first 85% of a stream, then score each later event causally."""

import numpy as np
import pandas as pd

import graphtide as gt
from graphtide.links.data.encoding import Encoding
from graphtide.links.data.event_log import Pairs
from graphtide.links.data.event_store import EventStore
from graphtide.links.data.negative_sampling import NegativeSampler
from graphtide.links.evaluation.metrics import Scores, compute_ap_and_auc, compute_ranks

RANKING_NEGATIVE_COUNT = 100


def encode_stream(stream: pd.DataFrame) -> EventStore:
    events = gt.read_events(stream)
    return EventStore.from_events(events, Encoding.fit(events, np.ones(len(events), bool), events.time[0]))


def sample_candidates(
    sampler: NegativeSampler, ap_events: np.ndarray, mrr_events: np.ndarray, rng: np.random.Generator
) -> tuple[Pairs, np.ndarray, np.ndarray]:
    """Return the pairs to score, first AP's and then MRR's, and each metric's mask of shape [events, 1 + negatives].

    AP compares an event with one uniform negative. MRR ranks it among up to 100, of which up to half are historical
    (earlier destinations of its source).
    """
    for_ap = sampler.sample_negatives(ap_events, rng, 1)
    for_mrr = sampler.sample_negatives(mrr_events, rng, RANKING_NEGATIVE_COUNT, RANKING_NEGATIVE_COUNT // 2)
    return Pairs.from_parts([for_ap.pairs, for_mrr.pairs]), for_ap.valid, for_mrr.valid


def compute_ap(scores: np.ndarray, mask: np.ndarray) -> float:
    return compute_ap_and_auc(Scores(np.reshape(scores, mask.shape), mask))[0]


def compute_mrr(scores: np.ndarray, mask: np.ndarray) -> float:
    return float((1 / compute_ranks(Scores(np.reshape(scores, mask.shape), mask))).mean())


class LinkEvaluation:
    """A stream's split and test queries. AP uses every test event, and MRR a sample of `mrr_event_count`."""

    def __init__(self, stream: pd.DataFrame, mrr_event_count: int = 10_000) -> None:
        test_start = np.searchsorted(stream["time"], stream["time"].quantile(0.85), "right")
        self.past_events, self.test_events = stream[:test_start], stream[test_start:]
        store, rng, test_indices = encode_stream(stream), np.random.default_rng(0), np.arange(test_start, len(stream))
        mrr_indices = np.sort(rng.permutation(test_indices)[:mrr_event_count])
        (src, dst, time, relation), self.ap_mask, self.mrr_mask = sample_candidates(
            NegativeSampler(store.history), test_indices, mrr_indices, rng
        )
        ids, types = pd.Index(store.nodes.ids), pd.Index([name for _, name, _ in store.encoding.relations])
        queries = pd.DataFrame({"src": ids[src], "dst": ids[dst], "time": time, "type": types[relation]})
        self.queries = queries[stream.columns].astype(stream.dtypes)
        # Each test event, followed by its negative.
        self.ap_queries = self.queries[: self.ap_mask.size]

    def evaluate_scores(self, scores: np.ndarray) -> tuple[float, float]:
        """Return AP and MRR, given one score for each row of `queries`."""
        ap_scores, mrr_scores = np.split(scores, [self.ap_mask.size])
        return compute_ap(ap_scores, self.ap_mask), compute_mrr(mrr_scores, self.mrr_mask)

    def evaluate_model(self, model: gt.LinkPredictor) -> tuple[float, float]:
        return self.evaluate_scores(model.score(self.queries, events=self.test_events)["score"].to_numpy())
