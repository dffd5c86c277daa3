"""Divides a report's period into equal time intervals."""

import time
from collections.abc import Iterable
from typing import NamedTuple

from steproute_services.analytics.filters import CallFilter
from steproute_services.analytics.partition import MAX_TIMESTAMP_MICROS
from steproute_services.analytics.store import Store

MINUTE, HOUR, DAY = 60, 3600, 86_400
INTERVAL_SECONDS = (
    1,
    5,
    10,
    MINUTE,
    5 * MINUTE,
    15 * MINUTE,
    HOUR,
    3 * HOUR,
    6 * HOUR,
    DAY,
    7 * DAY,
    30 * DAY,
    365 * DAY,
)
MAX_INTERVALS = 200


class Intervals(NamedTuple):
    """Consecutive intervals of equal length. Start times are Unix seconds."""

    first_start: int
    last_start: int
    length_seconds: int

    @property
    def starts(self) -> Iterable[int]:
        return range(self.first_start, self.last_start + 1, self.length_seconds)

    @property
    def start_sql(self) -> str:
        """SQL for the start of a row's interval, clamped so that rows ingested since count in the nearest one."""
        start = f"intDiv(toUInt32(time), {self.length_seconds}) * {self.length_seconds}"
        return f"least(greatest({start}, {self.first_start}), {self.last_start})"


def choose_intervals(store: Store, call_filter: CallFilter) -> Intervals:
    """Return at most `MAX_INTERVALS` intervals that cover the filter's period.

    An open start is the first matching call. An open end is now, or the last matching call if both are open.
    """
    first, last = call_filter.start_micros // 10**6, (call_filter.end_micros - 1) // 10**6
    if not call_filter.start_micros or call_filter.end_micros == MAX_TIMESTAMP_MICROS:
        query = "SELECT toUInt32(min(time)) AS first, toUInt32(max(time)) AS last FROM call_records"
        (call_period,) = store.query_rows(f"{query} WHERE {call_filter.where_sql}", call_filter.build_parameters())
        now = int(time.time())
        if call_filter.end_micros == MAX_TIMESTAMP_MICROS:
            last = max(call_period["last"], now) if first else call_period["last"] or now
        first = first or call_period["first"] or last
    last = max(first, last)
    length = next(seconds for seconds in INTERVAL_SECONDS if last // seconds - first // seconds < MAX_INTERVALS)
    return Intervals(first // length * length, last // length * length, length)
