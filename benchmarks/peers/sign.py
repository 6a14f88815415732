"""Fit SIGN, with one penalty, to the CSV files in the working directory. It runs in graphtide's environment."""

import numpy as np
import pandas as pd
from scipy import sparse
from sklearn.linear_model import LogisticRegression
from sklearn.preprocessing import normalize

edges, nodes, labels = pd.read_csv("edges.csv"), pd.read_csv("nodes.csv", index_col="node"), pd.read_csv("labels.csv")
src, dst, rows = map(nodes.index.get_indexer, (edges["src"], edges["dst"], labels["node"]))
counts = sparse.csr_array((np.ones(len(src), np.float32), (src, dst)), (len(nodes), len(nodes)))
transition, values = normalize(counts + counts.T, "l1"), normalize(nodes.to_numpy(np.float32))
hops = np.hstack([values, one_hop := transition @ values, transition @ one_hop])
LogisticRegression(alpha=0.1, max_iter=500).fit(hops[rows], labels["label"])
