"""The mapping between a model's node ids and the integer codes that the kernels use."""

from functools import cached_property
from itertools import islice, repeat

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from graphtide.data.node_index import canonicalize_ids
from graphtide.runtime.jit import IntArray

UNKNOWN = -1


class NodeIndex:
    """A node's code is its position. Codes never change: a deleted node leaves a tombstone of type UNKNOWN."""

    def __init__(self, type_names: list[str], types: list[int], ids: list[str]) -> None:
        self.type_names, self.types, self.ids = type_names, types, ids

    @classmethod
    def from_multi_index(cls, nodes: pd.MultiIndex, type_names: list[str]) -> NodeIndex:
        """A node type that is not in `type_names` gets the code UNKNOWN."""
        (names, ids), (name_codes, id_codes) = nodes.levels, nodes.codes
        types = np.array([type_names.index(name) if name in type_names else UNKNOWN for name in names.tolist()], int)
        return cls(type_names, types[name_codes].tolist(), np.array(ids.tolist(), object)[id_codes].tolist())

    def __len__(self) -> int:
        return len(self.ids)

    def take(self, codes: IntArray) -> NodeIndex:
        indices = codes.tolist()
        return NodeIndex(self.type_names, [self.types[code] for code in indices], [self.ids[code] for code in indices])

    def find_codes(self, others: NodeIndex) -> IntArray:
        """The code of each of `others` in this index, or UNKNOWN."""
        tables = map(self._codes_by_type.__getitem__, others.types)
        return np.fromiter(map(dict.get, tables, others.ids, repeat(UNKNOWN), strict=False), np.int32, len(others))

    def find_node_types(self, node_id: str) -> list[str]:
        """The node types under which `node_id` is known."""
        return [name for name, table in zip(self.type_names, self._codes_by_type, strict=False) if node_id in table]

    def get_first_ids(self, node_type: int, count: int) -> list[str]:
        return list(islice(self._codes_by_type[node_type], count))

    def find_other_spelling(self, new_nodes: NodeIndex) -> tuple[int, str] | None:
        """The index of the first of `new_nodes` whose id is the same integer as another's here, and that other id."""
        if not new_nodes._respelled_ids and not self._respelled_ids:
            return None
        plain_ids, seen = _to_plain_ids(new_nodes.ids), dict[tuple[int, str], str]()
        for index, key in enumerate(zip(new_nodes.types, plain_ids, strict=True)):
            node_type, plain_id = key
            other = plain_id if plain_id in self._codes_by_type[node_type] else self._respelled_ids.get(key)
            if (other := other or seen.setdefault(key, new_nodes.ids[index])) != new_nodes.ids[index]:
                return index, other
        return None

    def compute_shared_id_fraction(self) -> float:
        """The number of ids that name nodes of several types, over the size of the smallest type."""
        tables = [table for table in self._codes_by_type if table]
        shared = sum(len(table.keys() & other.keys()) for index, table in enumerate(tables) for other in tables[:index])
        return shared / min(map(len, tables))

    def extend(self, others: NodeIndex) -> None:
        for code, (node_type, node_id) in enumerate(zip(others.types, others.ids, strict=True), len(self)):
            self._codes_by_type[node_type][node_id] = code
        if len(others) and "_respelled_ids" in vars(self):
            self._respelled_ids |= others._respelled_ids
        self.types += others.types
        self.ids += others.ids

    def delete_nodes(self, codes: IntArray) -> None:
        for code in codes.tolist():
            del self._codes_by_type[self.types[code]][self.ids[code]]
            self.types[code], self.ids[code] = UNKNOWN, ""
        if len(codes):
            vars(self).pop("_respelled_ids", None)

    def copy(self) -> NodeIndex:
        other = NodeIndex(self.type_names, self.types.copy(), self.ids.copy())
        other._codes_by_type = [table.copy() for table in self._codes_by_type]
        if "_respelled_ids" in vars(self):
            other._respelled_ids = self._respelled_ids.copy()
        return other

    def compute_sort_ranks(self) -> IntArray:
        """Each node's rank by type and id, which unlike its code does not depend on the order of arrival."""
        table = pa.table([pa.array(self.types, pa.int32()), pa.array(self.ids, pa.large_string())], ["type", "id"])
        return np.argsort(pc.sort_indices(table, [("type", "ascending"), ("id", "ascending")]).to_numpy())

    def to_frame(self) -> pd.DataFrame:
        types = np.array([*self.type_names, None], object)[self.types]
        return pd.DataFrame({"type": pd.array(types, "str"), "id": pd.array(self.ids, "str")})

    @cached_property
    def _codes_by_type(self) -> list[dict[str, int]]:
        """The last table, which the type UNKNOWN indexes, stays empty."""
        tables: list[dict[str, int]] = [{} for _ in range(len(self.type_names) + 1)]
        for code, (node_type, node_id) in enumerate(zip(self.types, self.ids, strict=True)):
            tables[node_type][node_id] = code
        tables[UNKNOWN].clear()
        return tables

    @cached_property
    def _respelled_ids(self) -> dict[tuple[int, str], str]:
        """The ids such as 007 that are not an integer's plain form, by their type and that form."""
        if (plain_ids := _to_plain_ids(self.ids)) is self.ids:
            return {}
        rows = zip(self.types, plain_ids, self.ids, strict=True)
        return {(node_type, plain_id): node_id for node_type, plain_id, node_id in rows if plain_id != node_id}


def _to_plain_ids(ids: list[str]) -> list[str]:
    """Returns `ids` itself if no id changes."""
    array = pa.array(ids, pa.large_string())
    return ids if (plain := canonicalize_ids(array)) is array else plain.to_pylist()
