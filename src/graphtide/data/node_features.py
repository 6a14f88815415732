"""Static features of nodes. Numbers are stored as a sparse matrix, so a table may have many thousands of columns."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
import pandas as pd
lazy from scipy import sparse

from graphtide.errors import InputError
from graphtide.io.names import format_names

type _CsrArray = sparse.csr_array  # `dataclass` evaluates annotations, which would import SciPy, but not an alias.


@dataclass(frozen=True, eq=False)
class NodeFeatures:
    nodes: pd.MultiIndex
    """The type and id of each row. It may lack some nodes of a graph, and contain others."""
    numeric_columns: tuple[str, ...]
    numbers: _CsrArray
    """Shape (nodes, numeric columns). An entry that is not stored is 0, and a missing value is a stored NaN."""
    strings: pd.DataFrame
    """The categorical and text columns, with a default index."""

    @classmethod
    def from_frame(cls, frame: pd.DataFrame) -> Self:
        """`frame` is indexed by (type, id). Its float64 columns are numeric."""
        assert isinstance(frame.index, pd.MultiIndex)
        is_numeric = (frame.dtypes == np.float64).to_numpy()
        numbers, strings = frame.loc[:, is_numeric], frame.loc[:, ~is_numeric].astype("str").reset_index(drop=True)
        return cls(frame.index, tuple(numbers.columns), sparse.csr_array(numbers.to_numpy(np.float64)), strings)

    @classmethod
    def concatenate(cls, tables: Sequence[NodeFeatures]) -> Self:
        """Stack the rows of `tables`, in the columns of the first."""
        first, *others = tables = [table.select_columns(tables[0].columns) for table in tables]
        for table in others:
            if changed := sorted(set(table.numeric_columns) ^ set(first.numeric_columns)):
                raise InputError(f"The node features {format_names(changed)} are numeric in only some node tables.")
        numbers = sparse.vstack([table.numbers for table in tables], "csr")
        strings = pd.concat([table.strings for table in tables], ignore_index=True)
        return cls(first.nodes.append([table.nodes for table in others]), first.numeric_columns, numbers, strings)

    @property
    def columns(self) -> tuple[str, ...]:
        return *self.numeric_columns, *self.strings.columns

    def select_columns(self, names: Sequence[str]) -> NodeFeatures:
        if tuple(names) == self.columns:
            return self
        if missing := sorted(set(names) - set(self.columns)):
            raise InputError(f"The node features lack the columns {format_names(missing)}. Add them to the node table.")
        indices = (indices := pd.Index(self.numeric_columns, dtype="str").get_indexer(pd.Index(names)))[indices >= 0]
        strings = self.strings[[name for name in names if name in self.strings]]
        numeric_columns = tuple(self.numeric_columns[index] for index in indices)
        return NodeFeatures(self.nodes, numeric_columns, self.numbers[:, indices], strings)

    def select_nodes(self, nodes: pd.MultiIndex) -> NodeFeatures:
        """Keep the rows of those of `nodes` that have one, in the order of `nodes`."""
        rows = (rows := self.nodes.get_indexer(nodes))[rows >= 0]
        strings = self.strings.iloc[rows].reset_index(drop=True)
        return NodeFeatures(self.nodes[rows], self.numeric_columns, self.numbers[rows], strings)

    def merge_rows(self, new: NodeFeatures) -> NodeFeatures:
        """Add the rows of `new`, which replace those of the same nodes."""
        return NodeFeatures.concatenate([self.select_nodes(self.nodes[~self.nodes.isin(new.nodes)]), new])

    def describe(self) -> str:
        """A one-line summary of the columns."""
        groups = {"numeric": self.numeric_columns, "categorical or text": tuple(self.strings.columns)}
        return "; ".join(f"{dtype} {format_names(names, 8)}" for dtype, names in groups.items() if names)
