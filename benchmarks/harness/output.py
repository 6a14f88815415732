"""Format benchmark results as text."""

from collections.abc import Iterable, Sequence
from statistics import mean, pstdev

import pandas as pd


def print_table(header: Sequence[str], rows: Iterable[Iterable[object]]) -> None:
    table = pd.DataFrame([[_format_value(value) for value in row] for row in rows], columns=header)
    print(table.to_string(index=False), end="\n\n", flush=True)


def format_mean_and_std(values: Sequence[float]) -> str:
    return f"{mean(values):.4f} ± {pstdev(values):.4f}"


def _format_value(value: object) -> str:
    if value is None:
        return "-"
    return format(value, ".4f" if isinstance(value, float) else "," if isinstance(value, int) else "")
