"""Repeated measurements, taken in turns so that a change in the machine's load hits all alike."""

import time
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path
from statistics import median
from typing import NamedTuple


class Sample:
    """Repeats of one measurement. Prints as the median, then the least and the most."""

    def __init__(self, values: Iterable[float], unit: str = "s") -> None:
        self.values, self.unit = list(values), unit

    @property
    def median(self) -> float:
        return median(self.values)

    def __truediv__(self, other: Sample) -> Sample:
        """The ratio within each turn."""
        return Sample((a / b for a, b in zip(self.values, other.values, strict=True)), "×")

    def __str__(self) -> str:
        text = _figure(self.median) + (self.unit if self.unit == "×" else f" {self.unit}")
        if len(self.values) == 1:
            return text
        return f"{text} ({_figure(min(self.values))}–{_figure(max(self.values))})"


def _figure(value: float) -> str:
    return f"{value:,.0f}" if value >= 99.95 else f"{value:#.3g}"


class Bench(NamedTuple):
    data: Path
    scratch: Path  # an empty folder, removed afterwards
    repeats: int

    def in_turns(
        self,
        works: Mapping[str, Callable[[], object]],
        clock: Callable[[], float] = time.perf_counter,
    ) -> dict[str, Sample]:
        """The seconds that each work takes, after one turn to warm up."""
        seconds: dict[str, list[float]] = {name: [] for name in works}
        for _ in range(1 + self.repeats):
            for name, work in works.items():
                start = clock()
                work()
                seconds[name].append(clock() - start)
        return {name: Sample(values[1:]) for name, values in seconds.items()}
