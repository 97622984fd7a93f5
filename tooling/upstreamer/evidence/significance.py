"""Whether fewer failures after than before could be luck."""

from math import ceil, exp, lgamma, log

SIGNIFICANCE = 0.05
_MISSED = 0.01  # how often a bug that is there may fail to show; low, since it is asked each night


def _log_choices(total: int, chosen: int) -> float:
    return lgamma(total + 1) - lgamma(chosen + 1) - lgamma(total - chosen + 1)


def fisher(failed_before: int, before: int, failed_after: int, after: int) -> float:
    """Fisher's exact test, one-sided: if the patches did nothing, how often would at least this
    many of the failures fall on the before side?"""
    failures = failed_before + failed_after
    every = _log_choices(before + after, failures)
    total = sum(
        exp(_log_choices(before, count) + _log_choices(after, failures - count) - every)
        for count in range(failed_before, min(before, failures) + 1)
    )
    return min(1.0, float(f"{total:.8g}"))  # so that exactly 1 in 20 is not just below it


def pairs_to_settle(failed: int, total: int) -> int:
    """How many pairs in all would do, if it goes on failing at this rate, and only before."""
    pairs = total + 1
    while fisher(failed * pairs // total, pairs, 0, pairs) >= SIGNIFICANCE:
        pairs += 1
    return pairs


def runs_to_show(failed: int, total: int) -> int:
    """How many runs must all pass before a bug that failed this often can be called absent."""
    if failed in (0, total):
        return 1
    return ceil(log(_MISSED) / log(1 - failed / total))


def worded(p: float) -> str:
    return "p < 1e-300" if p < 1e-300 else f"p = {p:.2g}"
