"""When a warm-up refits what it has learnt."""

SHARE_OF_HISTORY = 0.6
_LAST_UPDATE = 0.8  # The rest of the warm-up tunes only the step size.


def metric_updates(tune: int, growth: float = 1.55) -> list[int]:
    """The iterations after which the metric is refitted: often at first, then ever less."""
    ends = [int(_LAST_UPDATE * tune)]
    while ends[0] >= 5:
        ends.insert(0, int(ends[0] / growth))
    return ends[1:]
