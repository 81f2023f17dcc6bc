"""A histogram of areas on a logarithmic axis, whose memory does not depend on the number of segments."""

import math
from collections import Counter
from typing import NamedTuple

import numpy as np

_BINS_PER_DECADE = 20
_MAX_BAR_COUNT = 48  # adjacent bins are merged to stay near this count
_MIN_BAR_COUNT = 20  # one decade, so that the axis has ticks
_MAX_DECADES_WITH_MINOR_TICKS = 2
_MAX_TICK_COUNT = 5


class Bar(NamedTuple):
    low: float
    high: float  # exclusive
    segment_count: int


class Tick(NamedTuple):
    value: float
    position: float  # from 0 to 1 along the axis


class AreaHistogram:
    def __init__(self) -> None:
        self.result_count = 0
        self._bin_counts: Counter[int] = Counter()

    @property
    def segment_count(self) -> int:
        return self._bin_counts.total()

    def add_areas(self, areas: np.ndarray) -> None:
        """Count the segments of one result. An area that is not positive has no bin."""
        bins = np.floor(np.log10(areas[areas > 0]) * _BINS_PER_DECADE).astype(int)
        self._bin_counts.update(bins.tolist())
        self.result_count += 1

    def list_bars(self) -> list[Bar]:
        """List bars of equal logarithmic width that cover all segments, of which there must be at least one."""
        start = min(self._bin_counts)
        stop = max(self._bin_counts) + 1
        margin = math.ceil(max(_MIN_BAR_COUNT - (stop - start), 0) / 2)
        bins_per_bar = math.ceil((stop - start) / _MAX_BAR_COUNT)
        return [
            Bar(
                10 ** (first_bin / _BINS_PER_DECADE),
                10 ** ((first_bin + bins_per_bar) / _BINS_PER_DECADE),
                sum(self._bin_counts[first_bin + offset] for offset in range(bins_per_bar)),
            )
            for first_bin in range(start - margin, stop + margin, bins_per_bar)
        ]

    def list_ticks(self) -> list[Tick]:
        bars = self.list_bars()
        low = math.log10(bars[0].low)
        high = math.log10(bars[-1].high)
        mantissas = (1, 2, 5) if high - low <= _MAX_DECADES_WITH_MINOR_TICKS else (1,)
        exponents = range(math.floor(low), math.floor(high) + 1, math.ceil((high - low) / _MAX_TICK_COUNT))
        values = [mantissa * 10.0**exponent for exponent in exponents for mantissa in mantissas]
        ticks = [Tick(value, (math.log10(value) - low) / (high - low)) for value in values]
        return [tick for tick in ticks if 0 <= tick.position <= 1]
