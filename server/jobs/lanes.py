"""The queues, one for each length of fit."""

import math

# Each lane is a queue with one slot on every worker, for fits expected to take up to this many
# seconds. A job therefore waits only behind jobs of its own kind.
LANES = {"short": 10.0, "medium": 300.0, "long": math.inf}
FASTEST_LANE, *_, SLOWEST_LANE = LANES


def lane_for(seconds: float) -> str:
    return next(lane for lane, longest_s in LANES.items() if seconds <= longest_s)


def poll_s(lane: str) -> float:
    """Part of every job's latency, and a cost while idle."""
    return 0.04 if lane == FASTEST_LANE else 0.25
