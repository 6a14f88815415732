"""Simulated amounts and anomalies for a real stream of events, whose times are in seconds."""

import numpy as np
import pandas as pd

ANOMALY_KINDS = "random recipient", "spam burst", "huge amount", "burst to a new account"
BURST_EVENTS, MEAN_BURST_GAP_SECONDS, HUGE_AMOUNT_FACTOR = 15, 30, 50


def add_amounts(events: pd.DataFrame, rng: np.random.Generator) -> pd.DataFrame:
    """Each source has its own typical amount, and its amounts vary by a factor of about 2."""
    sources = pd.factorize(events["src"])[0]
    log_amounts = rng.normal(3.5, 0.8, sources.max() + 1)[sources] + rng.normal(0, 0.7, len(events))
    return events.assign(amount=np.exp(log_amounts).round(2))


def inject_anomalies(history: pd.DataFrame, later: pd.DataFrame, rng: np.random.Generator) -> pd.DataFrame:
    """`later` with 1% more events of each kind, in time order, and a column `kind` that is empty for real events."""
    count, recipients = max(len(later) // 100, BURST_EVENTS), history["dst"].unique()

    def sample_events(event_count: int) -> pd.DataFrame:
        """Real events, each moved to the time of another, so that it is not part of its own conversation."""
        return later.sample(event_count, random_state=rng).assign(time=rng.choice(later["time"], event_count))

    def build_bursts() -> pd.DataFrame:
        bursts = sample_events(count // BURST_EVENTS)
        offsets = rng.exponential(MEAN_BURST_GAP_SECONDS, (len(bursts), BURST_EVENTS)).cumsum(1).astype(int)
        bursts = bursts.iloc[np.arange(len(bursts)).repeat(BURST_EVENTS)]
        return bursts.assign(time=bursts["time"] + offsets.ravel())

    spam, transfers, huge = build_bursts(), build_bursts(), later.sample(count, random_state=rng)
    anomalies = (
        sample_events(count).assign(dst=rng.choice(recipients, count)),
        spam.assign(dst=rng.choice(recipients, len(spam))),
        huge.assign(amount=HUGE_AMOUNT_FACTOR * huge["amount"]),
        transfers.assign(dst=[f"new {index // BURST_EVENTS}" for index in range(len(transfers))]),
    )
    parts = [part.assign(kind=kind) for kind, part in zip(ANOMALY_KINDS, anomalies, strict=True)]
    events = pd.concat([later.drop(huge.index).assign(kind=""), *parts])
    return events.sort_values("time", kind="stable", ignore_index=True)
