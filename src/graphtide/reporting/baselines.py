"""The validation and test metrics of a baseline, generic in the metrics type of the task."""

from collections.abc import Callable, Mapping
from functools import partial

from pydantic import BaseModel


class Baseline[Metrics](BaseModel, frozen=True):
    validation: Metrics
    test: Metrics

    def __reduce__(self) -> tuple[Callable[[], Baseline[Metrics]], tuple[()]]:
        # Pickle cannot look up a parametrized class such as Baseline[Metrics] by name.
        return partial(Baseline, validation=self.validation, test=self.test), ()


def pair_baselines[Metrics](
    validation: Mapping[str, Metrics], test: Mapping[str, Metrics]
) -> dict[str, Baseline[Metrics]]:
    return {name: Baseline(validation=validation[name], test=test[name]) for name in test}
