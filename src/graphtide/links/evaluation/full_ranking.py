"""Ranking true destinations among all the candidates that `recommend` would have scored at the event's time."""

from typing import NamedTuple

import numpy as np

from graphtide.links.data.event_log import Pairs
from graphtide.links.data.history import EventHistory
from graphtide.links.data.undirected import mirror_events
from graphtide.links.evaluation.metrics import Scores, compute_ranks
from graphtide.links.ranking.retrieval import CandidateRetriever, retrieve_candidates
from graphtide.links.report import FullRankingMetrics
from graphtide.links.state.stream_state import StreamState
from graphtide.runtime.jit import FloatArray, IntArray

# Each of these events costs about as much as scoring 1,000 pairs.
FULLY_RANKED_EVENTS = 200


class FullRanking(NamedTuple):
    """For each event whose destination was retrieved, a group of pairs: the true one, then the other candidates."""

    event_count: int  # including those whose destination was not retrieved
    group_sizes: list[int]
    pairs: Pairs

    @classmethod
    def from_events(cls, state: StreamState, history: EventHistory, events: IntArray) -> FullRanking:
        """`state` must not have passed the first of `events`, and does not change."""
        log, retriever, groups = history.log, CandidateRetriever(), list[Pairs]()
        with state.borrow_neighbor_store(int(log.time[events].max(initial=log.time[0]))) as borrowed:
            for event in events:
                src, dst, time = log.src[event], log.dst[event], log.time[event]
                borrowed.skip_to(time)
                start, stop = log.count_before(time), log.count_before(time + 1)
                pool = retriever.get_pool(history, start, 0, history.node_types[dst])
                candidates = retrieve_candidates(borrowed.graph, pool, src, 0)
                if dst in candidates:
                    concurrent = log.take(slice(start, stop))
                    concurrent = mirror_events(concurrent)[0] if history.encoding.is_undirected else concurrent
                    negatives = np.setdiff1d(candidates, concurrent.dst[concurrent.src == src])
                    groups.append(Pairs.from_candidates(log, np.array([event]), np.append(dst, negatives)[None]))
        no_pairs = Pairs._make(column[:0] for column in log[:4])
        return cls(len(events), [group.size for group in groups], Pairs.from_parts([no_pairs, *groups]))

    def compute_metrics(self, scores: FloatArray) -> FullRankingMetrics:
        ranks = np.full(self.event_count, np.inf)
        for event, group in enumerate(np.split(scores, np.cumsum(self.group_sizes, dtype=int))[:-1]):
            ranks[event] = compute_ranks(Scores(group[None], np.ones((1, len(group)), bool))).max(initial=1)
        recalls = {f"recall_at_{k}": float((ranks <= k).mean()) for k in (1, 10, 100)}
        return FullRankingMetrics(events=self.event_count, mrr=float((1 / ranks).mean()), **recalls)
