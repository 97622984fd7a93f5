"""Installs as many of the listed packages as this machine can have, and finds which it cannot."""

from collections.abc import Callable, Collection, Sequence

from packaging.requirements import Requirement

from upstreamer.base.process import Finished
from upstreamer.upstream import pip
from upstreamer.validate.environments.wanted import Wanted

LeftOut = dict[str, str]  # pip's reason, by requirement


class PipError(Exception):
    def __init__(self, result: Finished) -> None:
        self.result = result


def all_that_work(
    run_pip: Callable[[Sequence[str]], Finished], wanted: Wanted, doubtful: Collection[str] = ()
) -> LeftOut:
    """Of two that conflict, the first is kept. The `doubtful` ones are tried last, one by one.

    Raises PipError if a required package fails, or if the fault is not a package's at all.
    """
    accepted, left_out = [*wanted.required], {}

    def attempt(more: Sequence[str], *options: str) -> Finished | None:
        """Returns the failure, if it fails."""
        result = run_pip([*options, *accepted, *more])
        if result.code == 0:
            accepted.extend(more)
            return None
        # A host that only one requirement names may well be out of reach for good.
        if not more or (pip.failed_outside(result) and not Requirement(more[0]).url):
            raise PipError(result)
        return result

    def narrow_down(group: Sequence[str], failure: Finished | None) -> None:
        if failure and len(group) == 1:
            # Without -vv, an index that is out of order looks like one that lacks the package.
            if attempt(group, "-vv"):
                left_out[group[0]] = pip.complaint(failure)
        elif failure:
            for half in (group[: len(group) // 2], group[len(group) // 2 :]):
                narrow_down(half, attempt(half))

    apart = [text for text in wanted.listed if text in doubtful or Requirement(text).url]
    together = [text for text in wanted.listed if text not in apart]
    failure = attempt(together) if accepted or together else None
    if failure and accepted:
        attempt([])
    narrow_down(together, failure)
    for text in apart:
        narrow_down([text], attempt([text]))
    return left_out
