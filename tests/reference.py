"""A slow, direct implementation of the equations in docs/ht-graph.md, one neighbor at a time.

It shares only the weights and the integer hash with the real network.
"""

import math
from collections import defaultdict
from functools import cache
from typing import NamedTuple

import numpy as np
import torch
from torch.nn.functional import leaky_relu, one_hot

from graphtide.links.data.hashing import hash_integers

DECAY_TIMES = (1e-5, 1e-4, 1e-3, 1e-2, 1e-1, 1e3)


class HalfEdge(NamedTuple):
    event: int
    side: int  # 0 from the source, 1 from the destination


def build_neighbor_store(src, dst, capacities):
    """Eq. 2, 3. For each node and hop, a dictionary from neighbor to half-edge, oldest first."""
    store = defaultdict(lambda: [{} for _ in capacities])
    for event, (u, v) in enumerate(zip(src.tolist(), dst.tolist(), strict=True)):
        before = {node: [list(hop) for hop in store[node]] for node in (u, v)}
        for side, (node, partner) in enumerate([(u, v), (v, u)][: 1 + (u != v)]):
            for hop, capacity in enumerate(capacities):
                queue = store[node][hop]
                for other in [w for w in before[partner][hop - 1] if w != node] if hop else [partner]:
                    queue.pop(other, None)
                    queue[other] = HalfEdge(event, side)
                    if len(queue) > capacity:
                        del queue[next(iter(queue))]
    return store


def compute_pair_features(log, nodes, span, capacity, per_relation, src, dst, now, relation, with_item2vec=True):
    """The pair's features by name, and the relation of the last event of each of its first four count keys."""
    past = log.take(log.time < now)
    store = build_neighbor_store(past.src, past.dst, [capacity])
    neighbors = defaultdict(list, {node: list(hops[0])[::-1] for node, hops in store.items()})  # newest first
    item2vec = compute_item2vec_features(past, capacity, neighbors, src, dst)
    factors = compute_factor_features(past, src, dst)
    counts, last_relations = compute_count_features(past, span, per_relation, src, dst, now, relation)
    groups = {
        "walk": compute_walk_features(neighbors, capacity, src, dst),
        "sketch": compute_sketch_features(past, neighbors, src, dst),
        "item2vec": item2vec if with_item2vec else dict.fromkeys(item2vec, 0),
        "count": counts,
        "factors": factors if with_item2vec else dict.fromkeys(factors, 0),
        "timing": compute_timing_features(past, span, src, dst, now),
        "attributes": compute_attribute_similarities(nodes, neighbors, src, dst),
    }
    features = {
        f"{group}.{name}": math.log1p(value) / 2 for group, values in groups.items() for name, value in values.items()
    }
    return features, last_relations


def compute_walk_features(neighbors, capacity, src, dst):
    src_recency = {node: 1 - rank / capacity for rank, node in enumerate(neighbors[src]) if node != dst}
    dst_recency = {node: 1 - rank / capacity for rank, node in enumerate(neighbors[dst]) if node != src}
    common = src_recency.keys() & dst_recency.keys()
    walks = [(middle, node) for middle in dst_recency for node in neighbors[middle] if node in src_recency]
    recent_walks = sum(src_recency[node] ** 3 for _, node in walks)
    return {
        "is_self_loop": 6 * (src == dst),
        "src_degree": len(neighbors[src]),
        "dst_degree": len(neighbors[dst]),
        "src_reciprocal_rank": 36 / (neighbors[dst].index(src) + 1) if src in neighbors[dst] else 0,
        "dst_reciprocal_rank": 36 / (neighbors[src].index(dst) + 1) if dst in neighbors[src] else 0,
        "common_neighbors": len(common),
        "recent_common_neighbors": sum(src_recency[node] * dst_recency[node] for node in common),
        "three_hop_intermediates": len({middle for middle, _ in walks}),
        "three_hop_walks": len(walks),
        "recent_three_hop_walks": recent_walks,
        "three_hop_walks_per_neighbor": len(walks) * capacity / max(len(neighbors[dst]), 1),
        "recent_three_hop_walks_per_neighbor": recent_walks * capacity / max(len(neighbors[dst]), 1),
    }


def compute_count_features(past, span, per_relation, src, dst, now, relation):
    pairs = list(zip(past.src, past.dst, strict=True))
    is_new_pair = np.array([pairs.index(pair) == event for event, pair in enumerate(pairs)], bool)
    from_src, to_dst = past.src == src, past.dst == dst
    masks = {
        "pair": from_src & to_dst,
        "reverse_pair": (past.src == dst) & (past.dst == src),
        "src_out": from_src,
        "dst_in": to_dst,
        "src_in": past.dst == src,
        "dst_out": past.src == dst,
        "all": np.ones(past.size, bool),
        "src_new_pairs": from_src & is_new_pair,
        "dst_new_pairs": to_dst & is_new_pair,
    }
    for key in ("pair", "src_out", "dst_in") if per_relation else ():
        masks[f"{key}_in_relation"] = masks[key] & (past.relation == relation)
    features, last_relations = {}, []
    for key, mask in masks.items():
        ages = (now - past.time[mask]) / span.length
        features[f"{key}.has_event"] = 6 if len(ages) else 0
        features[f"{key}.recency"] = (ages[-1] + 1e-8) ** -0.5 if len(ages) else 0
        features |= {f"{key}.decayed_{decay:g}": np.exp(-ages / decay).sum() for decay in DECAY_TIMES}
        last_relations.append(past.relation[mask][-1] if len(ages) else -1)
    return features, last_relations[:4]


def compute_sketch_features(past, neighbors, src, dst):
    arrival_ranks, bits = {}, defaultdict(lambda: np.zeros(1024))
    for u, v in zip(past.src, past.dst, strict=True):
        for node, partner in ((v, u), (u, v)):
            bits[node][arrival_ranks.setdefault(partner, len(arrival_ranks) + 1) % 1024] = 1

    def correlate_bits(a, b):
        return np.corrcoef(bits[a], bits[b])[0, 1] if bits[a].std() and bits[b].std() else 0

    features = {"similarity": 50 * max(correlate_bits(src, dst), 0)}
    for side, node, other_endpoint in (("src", src, dst), ("dst", dst, src)):
        values = np.array([correlate_bits(node, other) for other in neighbors[other_endpoint] if other != node] or [0])
        recent = (values / np.arange(1, len(values) + 1)).sum()
        summaries = {"mean": values.mean(), "recent": recent, "max": values.max(), "latest": values[0]}
        features[f"{side}.partner_count"] = bits[node].sum()
        features |= {f"{side}.{name}_similarity": 50 * max(value, 0) for name, value in summaries.items()}
    return features


def compute_timing_features(past, span, src, dst, now):
    def get_last_time(mask):
        return max(past.time[mask], default=-math.inf)

    pair, reply = (get_last_time((past.src == u) & (past.dst == v)) for u, v in ((src, dst), (dst, src)))
    features = {
        "is_latest_of_src": 6 * (-math.inf < pair == get_last_time(past.src == src)),
        "is_latest_of_dst": 6 * (-math.inf < pair == get_last_time(past.dst == dst)),
        "has_reply_after_pair": 6 * (reply > pair),
        "has_reply_after_src": 6 * (reply > get_last_time(past.src == src)),
    }
    for side, node in (("src", src), ("dst", dst)):
        ages = (now - past.time[(past.src == node) | (past.dst == node)]) / span.length
        features[f"{side}_arrival_recency"] = (ages[0] + 1e-8) ** -0.5 if len(ages) else 0
    return features


def compute_attribute_similarities(nodes, neighbors, src, dst):
    def compare_with_dst(node):
        a, b = nodes.numbers[[node, dst], ::2].astype(float)
        matches = (nodes.categories[node] == nodes.categories[dst]) & (nodes.categories[dst] != nodes.categories[-1])
        cosine = a @ b / np.linalg.norm(a) / np.linalg.norm(b) if a.any() and b.any() else 0
        return cosine, 50 * matches.mean() ** 2 if len(matches) else 0

    values = np.array([compare_with_dst(node) for node in neighbors[src] if node != dst] or [(0, 0)])
    summaries = {
        "src": compare_with_dst(src),
        "mean_neighbor": values.mean(0),
        "max_neighbor": values.max(0, initial=0),
    }
    features = {}
    for name, (cosine, match) in summaries.items():
        features |= {f"{name}_cosine": math.expm1(6 * cosine), f"{name}_match": match}
    return features


def initialize_vectors(vectors, src, dst):
    for node in (src, dst):
        if node not in vectors:
            bits = hash_integers(len(vectors) + 1, 0, 1) << 31 | hash_integers(len(vectors) + 1, 0, 2)
            vectors[node] = np.array([0.1 if bits >> lane & 1 else -0.1 for lane in range(32)])


def add_and_clip(vectors, node, delta):
    vector = vectors[node] + delta
    vectors[node] = vector * min(1, 3 / np.linalg.norm(vector))


@cache
def train_factors(sources, destinations):
    vectors = {}
    for event, endpoints in enumerate(zip(sources, destinations, strict=True)):
        initialize_vectors(vectors, *endpoints)
        for step in range(9):
            replayed, *negatives = (event - hash_integers(event, step, draw) % (event + 1) for draw in (3, 4, 5))
            replayed = replayed if step else event
            for label, other in zip((1, 0, 0), (replayed, *negatives), strict=True):
                u, v = sources[replayed], destinations[other]
                a, b = vectors[u], vectors[v]
                error = label - 1 / (1 + 2 * math.exp(-a @ b))
                add_and_clip(vectors, u, 0.05 * (error * b - 0.02 * a))
                add_and_clip(vectors, v, 0.05 * (error * a - 0.02 * b))
    return vectors


def compute_factor_features(past, src, dst):
    vectors = train_factors(tuple(past.src.tolist()), tuple(past.dst.tolist()))
    if src not in vectors or dst not in vectors:
        return dict.fromkeys(("dot", "cosine", "src_norm", "dst_norm"), 0)
    dot, (src_norm, dst_norm) = vectors[src] @ vectors[dst], np.linalg.norm([vectors[src], vectors[dst]], axis=1)
    values = {"dot": dot, "cosine": 4 * dot / (src_norm * dst_norm + 1e-6), "src_norm": src_norm, "dst_norm": dst_norm}
    return {name: math.exp(value + 2) for name, value in values.items()}


def train_item2vec(log, capacity):
    vectors, partners = {}, defaultdict(list)
    for event, (src, dst) in enumerate(zip(log.src.tolist(), log.dst.tolist(), strict=True)):
        initialize_vectors(vectors, src, dst)
        context = [node for node in partners[src][: min(capacity, 8)] if node != dst]
        context_vector, gradient = vectors[src] + sum(vectors[node] / len(context) ** 0.5 for node in context), 0
        negatives = [log.dst[event - hash_integers(event, draw, 0) % (event + 1)] for draw in (1, 2, 3, 4)]
        for label, node in zip((1, 0, 0, 0, 0), (dst, *negatives), strict=True):
            step = 0.07 * (label - 1 / (1 + np.exp(np.log(4) - context_vector @ vectors[node])))
            gradient = gradient + step * vectors[node]
            add_and_clip(vectors, node, step * context_vector)
        add_and_clip(vectors, src, gradient)
        for node in context:
            add_and_clip(vectors, node, gradient / len(context) ** 0.5)
        for node, partner in ((src, dst), (dst, src)):
            partners[node] = [partner, *(other for other in partners[node] if other != partner)]
    return vectors


def compute_item2vec_features(past, capacity, neighbors, src, dst):
    vectors = defaultdict(lambda: np.zeros(32), train_item2vec(past, capacity))
    both_have_events = src in vectors and dst in vectors
    dots = np.array([vectors[node] @ vectors[dst] for node in neighbors[src] if node != dst] or [0])
    values = {
        "src_norm": np.linalg.norm(vectors[src]),
        "dst_norm": np.linalg.norm(vectors[dst]),
        "src_dot": vectors[src] @ vectors[dst],
        "context_dot": sum(vectors[node] @ vectors[dst] for node in neighbors[src][:8] if node != dst) / 3,
        "max_neighbor_dot": max(dots.max(), 0),
        "latest_neighbor_dot": dots[0],
        "recent_neighbor_dot": (dots / np.arange(1, len(dots) + 1)).sum() / 2,
        "total_neighbor_dot": dots.sum() / 4,
    }
    return {name: both_have_events * math.exp(value + 2) for name, value in values.items()}


def iterate_blocks(times, block_size):
    start = 0
    for stop in range(1, len(times) + 1):
        if stop - start >= block_size and (stop == len(times) or times[stop] != times[stop - 1]):
            yield range(start, stop)
            start = stop


def apply_linear(weights, *parts):
    """A linear layer over the concatenated `parts`, given the column blocks of its matrix."""
    return torch.cat(weights, 1) @ torch.cat(parts)


def pool_with_softmax(logits, rows):
    return torch.stack(logits).softmax(0) @ torch.stack(rows)


class ReferenceHTGraph:
    """The model just before `now`. Only the last update of the memory is in the autograd graph."""

    def __init__(self, network, history, now):
        self.network, self.settings, self.now = network, network.settings, now
        self.span, self.node_table = history.encoding.span, history.node_table
        self.per_relation = history.encoding.typed and self.settings.relations
        self.log = log = history.log.take(history.log.time < now)
        if not self.settings.relations:
            self.log = log._replace(relation=0 * log.relation)
        self.zero = torch.zeros(self.settings.width, dtype=torch.float64)
        self.after, self.before = ([self.zero] * history.node_table.size for _ in range(2))
        for block in iterate_blocks(log.time, self.settings.block_size) if self.settings.memory else ():
            self.update_memory(block)
        self.store = build_neighbor_store(log.src, log.dst, self.settings.neighbors)

    def encode_time(self, fraction):
        return torch.cos(float(np.float32(fraction)) * self.network.events.phi.frequencies)

    def encode_age(self, age):
        fraction = min(age / self.span.length, 1)
        if self.settings.bucket_times:
            bucket_edges = [factor * 2.0**power for power in range(-26, 1) for factor in (1, 1.5)]
            fraction = max(sum(step <= np.float32(fraction) for step in bucket_edges) - 1, 0) / 52
        return self.encode_time(fraction)

    def encode_attributes(self, encoder, numbers, categories):
        total = self.zero
        if encoder.numbers is not None:
            total = total + encoder.numbers.weight @ torch.tensor(numbers).double()
        if encoder.categories is not None:
            multi_hot = one_hot(torch.tensor(categories).long(), len(encoder.categories)).sum(0)
            total = total + multi_hot.double() @ encoder.categories
        return total

    def get_directed_relation(self, half_edge):
        return 2 * int(self.log.relation[half_edge.event]) + half_edge.side

    def encode_relation(self, half_edge):
        return one_hot(torch.tensor(self.get_directed_relation(half_edge)), len(self.network.events.relation)).double()

    def encode_event(self, half_edge):
        """Eq. 1."""
        encoder, log = self.network.events, self.log
        if not self.settings.event_encoder:
            return self.encode_relation(half_edge) @ encoder.relation
        time = min((log.time[half_edge.event] - self.span.start) / self.span.length, 1)
        time = math.floor(time * 16 + 0.5) / 16 if self.settings.bucket_times else time
        encoded = apply_linear(
            [encoder.relation.T, encoder.time.weight], self.encode_relation(half_edge), self.encode_time(time)
        )
        return encoded + self.encode_attributes(
            encoder.features, log.numbers[half_edge.event], log.categories[half_edge.event]
        )

    def compute_state(self, node):
        return self.after[node] + self.encode_attributes(
            self.network.node_features, *(part[node] for part in self.node_table)
        )

    def update_memory(self, block):
        """Eq. 4-7."""
        log, updater = self.log, self.network.updater
        self.after, self.before = ([row.detach() for row in memory] for memory in (self.after, self.before))
        messages = defaultdict(list)
        for event in block:
            endpoints = int(log.src[event]), int(log.dst[event])
            for side, (node, partner) in enumerate((endpoints, endpoints[::-1])):
                earlier = log.time[:event][(log.src[:event] == node) | (log.dst[:event] == node)]
                gap = log.time[event] - earlier[-1] if len(earlier) else self.span.length
                parts = (
                    self.compute_state(node),
                    self.compute_state(partner),
                    self.encode_event(HalfEdge(event, side)),
                    self.encode_age(gap),
                )
                messages[node].append(torch.cat(parts))

        store = build_neighbor_store(log.src[: block.stop], log.dst[: block.stop], self.settings.neighbors)
        senders_by_receiver = defaultdict(list)
        after, before = list(self.after), list(self.before)
        for node, node_messages in messages.items():
            message = node_messages[-1] if self.settings.aggregator == "last" else torch.stack(node_messages).mean(0)
            after[node], before[node] = updater.update(message, self.after[node]), self.after[node]
            for hop in store[node][: self.settings.propagation]:
                for other in hop.keys() - messages.keys():
                    senders_by_receiver[other].append(node)
        for node, senders in senders_by_receiver.items():
            for new, old in ((after, self.after), (before, self.before)):
                new[node] = updater.propagate(torch.stack([old[sender] for sender in senders]).mean(0), old[node])
        self.after, self.before = after, before

    def apply_semantic_attention(self, node):
        """Eq. 8."""
        block = self.network.semantic
        if block is None:
            return self.compute_state(node)
        groups = defaultdict(list)
        for hop, queue in enumerate(self.store[node]):
            for other, half_edge in queue.items():
                groups[self.get_directed_relation(half_edge) * self.settings.hops + hop].append(
                    self.compute_state(other)
                )
        betas, summaries = [], []
        for group, members in groups.items():
            vectors = [block.center_key.weight, block.neighbor_key[group]]
            alphas = [
                leaky_relu(apply_linear(vectors, self.compute_state(node), m) + block.center_key.bias, 0.2)[0]
                for m in members
            ]
            summaries.append(pool_with_softmax(alphas, [block.transform(member) for member in members]))
            key = block.semantic_key(pool_with_softmax(alphas, members)) + block.group_embedding[group]
            betas.append(block.semantic_query @ key.tanh())
        total = pool_with_softmax(betas, summaries) if groups else self.zero
        return torch.tanh(total + self.settings.own_state * self.compute_state(node))

    def compute_embedding(self, node, layer):
        """Eq. 9."""
        if layer == 0:
            return self.apply_semantic_attention(node)
        block, center, rows = self.network.temporal[layer - 1], self.compute_embedding(node, layer - 1), []
        for other, half_edge in self.store[node][0].items():
            member = (
                self.compute_embedding(other, layer - 1) if self.settings.embed_neighbors else self.compute_state(other)
            )
            age = self.encode_age(self.now - self.log.time[half_edge.event])
            rows.append(
                apply_linear(
                    [torch.eye(len(center)).double(), block.context.weight], member, self.encode_event(half_edge), age
                )
            )
        heads = [
            pool_with_softmax([query @ row / math.sqrt(len(row)) for row in rows], rows) if rows else self.zero
            for query in block.query(center).view(self.settings.heads, -1)
        ]
        return center + block.merge(torch.cat([center, *heads])).relu()

    def apply_joint_attention(self, src, dst):
        """Eq. 10-12, and the sum of Eq. 13."""
        block, width = self.network.joint, self.settings.width
        queues = {(side, 0): {endpoint: None} for side, endpoint in enumerate((src, dst))}
        for side, endpoint in enumerate((src, dst)):
            queues |= {(side, hop): queue for hop, queue in enumerate(self.store[endpoint], 1)}
        rows = []
        for node in {node for queue in queues.values() for node in queue}:
            bits = [[node in queues[side, hop] for side in (0, 1)] for hop in range(self.settings.hops + 1)]
            row = (
                self.zero
                if block.distance is None
                else torch.tensor(bits).double().flatten() @ block.distance.flatten(0, 1)
            )
            for (side, _), queue in queues.items():
                if node not in queue:
                    continue
                half_edge, endpoint = queue[node], (src, dst)[side]
                relation = (
                    torch.zeros(len(block.relation)).double() if half_edge is None else self.encode_relation(half_edge)
                )
                weights = [block.endpoint.weight, block.neighbor.weight, block.relation.T]
                row = (
                    row
                    + apply_linear(weights, self.compute_state(endpoint), self.compute_state(node), relation)
                    + block.endpoint.bias
                )
                if half_edge is not None and block.age is not None:
                    age = self.encode_age(self.now - self.log.time[half_edge.event])
                    row = row + block.age.weight[side * width : (side + 1) * width] @ age
            rows.append(row.relu())
        return pool_with_softmax([block.key.flatten() @ row for row in rows], rows)

    def compute_logit(self, src, dst, relation):
        """Eq. 13."""
        settings, head = self.settings, self.network.head
        relation = relation * settings.relations
        parts = [self.compute_embedding(node, settings.layers) for node in (src, dst)]
        parts += [self.apply_joint_attention(src, dst)] if settings.joint_neighborhood else []
        hidden = head.embedding_projection(torch.cat(parts)) + head.relation[relation]
        if settings.statistics:
            capacity = settings.neighbors[0]
            features, last_relations = compute_pair_features(
                self.log,
                self.node_table,
                self.span,
                capacity,
                self.per_relation,
                src,
                dst,
                self.now,
                relation,
                settings.tastes,
            )
            values = [features[name] for name in self.network.sizes.feature_names]
            hidden = hidden + head.feature_projection(torch.tensor(values, dtype=torch.float64))
            for column, code in enumerate(last_relations if self.per_relation else ()):
                hidden = hidden + head.last_relation[(code + 1) * 4 + column if code >= 0 else 0]
        return head.output_layers(hidden)[0]
