"""Counting a fit's progress while its chunks are worked on in threads."""

from collections.abc import Callable, Sequence
from typing import TypeVar

from neaf.codec.runtime.threads import map_ahead

Item = TypeVar("Item")
Result = TypeVar("Result")


class ProgressMeter:
    def __init__(self, report: Callable[[float], None], samples_each: int) -> None:
        self._report, self._samples_each = report, samples_each
        self.done = 0.0

    def advance(self, share: float = 0) -> None:
        self.done += share
        self._report(self.done)

    def map(
        self, work: Callable[[Item], Result], items: Sequence[Item], share: float = 0
    ) -> list[Result]:
        """Work on items in threads, as `share` of the whole fit."""
        results = []
        for result in map_ahead(work, items, self._samples_each, waiting=self.advance):
            results.append(result)
            self.advance(share / len(items))
        return results
