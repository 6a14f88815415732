"""Fill Numba's disk cache by running small models, so that parallel test processes do not each compile the kernels.

The two groups share no kernel, so they can be compiled at the same time.
"""

import argparse

import numpy as np

import graphtide as gt


def compile_link_kernels() -> None:
    """Also those of label models, which use the event store."""
    events = gt.simulate_events(400, 30)
    predictor = gt.LinkPredictor(epochs=1, restart_rate=0.5, threads=1).fit(events[:350])
    predictor.observe(events[350:])
    predictor.recommend(k=1)
    predictor.recommend(k=1, horizon=0)
    predictor.forget(events[-10:])

    labelled = events.assign(label=np.arange(len(events)) % 2)
    gt.LabelPredictor(label="label", epochs=1, trees=1, threads=1).fit(labelled)


def compile_node_kernels() -> None:
    snapshots = gt.Snapshots.from_arrays(np.random.default_rng(0).normal(size=(40, 4)), [0, 1, 2], [1, 2, 3])
    gt.NodeRegressor(window=3, epochs=1, refit=False, threads=1).fit(snapshots, "value").predict()


if __name__ == "__main__":
    groups = {"link": compile_link_kernels, "node": compile_node_kernels}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("group", nargs="?", choices=groups, help="by default both")
    group = parser.parse_args().group
    for name in [group] if group else groups:
        groups[name]()
