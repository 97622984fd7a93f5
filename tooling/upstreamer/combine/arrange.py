"""Decides which copy of each fix is used, and which series goes on top of which."""

from contextlib import suppress
from dataclasses import replace

from msgspec import structs

from upstreamer.base.errors import InputError, UnavailableError, UpstreamerError
from upstreamer.combine.choose import copies_of
from upstreamer.combine.fit import Fitted, fit
from upstreamer.rebase.destination import Destination
from upstreamer.upstream import tracking
from upstreamer.workspace import backports
from upstreamer.workspace.load import StoredSeries

Arranged = dict[str, Fitted | UpstreamerError]  # for each series: itself, or what stands in for it


def arrange(to: Destination, revision: str, chosen: dict[str, StoredSeries]) -> Arranged:
    """`revision` is what the user calls the base."""
    arranger = _Arranger(to, revision, chosen)
    arranged = arranger.arrange()
    while arranger.stack_one(arranged):
        arranged = arranger.arrange()
    return _without_copied_parents(chosen, arranged)


def _fitted_ones(arranged: Arranged) -> list[Fitted]:
    return list(dict.fromkeys(one for one in arranged.values() if isinstance(one, Fitted)))


class _Arranger:
    def __init__(self, to: Destination, revision: str, chosen: dict[str, StoredSeries]) -> None:
        self._to, self._revision, self._chosen = to, revision, chosen
        self._copies = copies_of(to.context, chosen)
        self._fitted: dict[str, Fitted] = {}

    def arrange(self) -> Arranged:
        arranged: Arranged = {}
        for name in self._chosen:
            try:
                arranged[name] = self._best_copy(name)
            except UpstreamerError as error:
                arranged[name] = error
        return arranged

    def stack_one(self, arranged: Arranged) -> bool:
        """Put a series that conflicts with the base on another, if it merges there.

        Its pin may have that other fix, which has landed on main and is not in the base.
        """
        every = _fitted_ones(arranged)
        for stuck in (one for one in every if one.report.conflicts):
            paths = {conflict.path for conflict in stuck.report.conflicts}
            for other in (
                one for one in every if one.commits and paths & {*one.moved.changed_paths}
            ):
                if stuck.parent and stuck.parent not in other.stack[:-1]:
                    continue
                with suppress(UpstreamerError):
                    if (fitted := fit(self._to, stuck.series, other)).commits:
                        notes = (*fitted.report.notes, f"it merges only on top of {other.name}")
                        report = structs.replace(fitted.report, notes=notes)
                        self._fitted = {
                            name: one
                            for name, one in self._fitted.items()
                            if stuck not in one.stack
                        }
                        self._fitted[stuck.name] = replace(fitted, report=report)
                        return True
        return False

    def _best_copy(self, name: str) -> Fitted:
        """Of a series, its original and their backports, the one that suits the base."""
        fitted, errors = [], []
        for copy in self._copies[name]:
            try:
                fitted.append(self._fit(copy))
            except InputError as error:
                errors.append(error)
        if not fitted:
            raise errors[0]
        if fitted[1:]:
            fitted.sort(key=self._unsuitability)
        return next(filter(self._is_up_to_date, fitted), fitted[0])

    def _is_up_to_date(self, copy: Fitted) -> bool:
        """A backport cannot stand in for an original that has changed since it was copied."""
        link = backports.link_of(self._to.context.workspace, copy.series)
        was_copied = copy.series.settings.original_hash is not None  # and not linked by hand
        if not (link and was_copied and link.state == "changed" and link.original in self._chosen):
            return True
        if link.is_edited:
            raise InputError(
                f"{copy.name} and its original {link.original} have both changed, so neither is "
                "known to be the whole fix",
                f"`upstreamer status {copy.name}` says how to bring the copy up to date. Or retire "
                "one of them as superseded.",
            )
        return False

    def _unsuitability(self, copy: Fitted) -> tuple[bool, bool, bool, int]:
        """If the base has one copy, no other may be applied. Otherwise the best one merges, is
        meant for the base's branch or release line, and has the pin that differs least from it."""
        to, series = self._to, copy.series
        is_for_base = copy.at_pin.pin == to.commit
        with suppress(UnavailableError):  # a commit that is in the cache can be used offline
            line = tracking.line_of_copy(to.context, series, self._revision, to.pin)
            is_for_base = is_for_base or tracking.followed_by(to.context, series) == line
        distance = len(to.repository.changes(copy.at_pin.pin, to.commit))
        return copy.report.outcome != "landed", copy.is_unsettled, not is_for_base, distance

    def _fit(self, name: str) -> Fitted:
        if name not in self._fitted:
            series = self._chosen[name]
            parent = self._best_copy(series.parent) if series.parent else None
            if parent and not parent.commits and not parent.is_unsettled:
                parent = parent.parent
            self._fitted[name] = fit(self._to, series, parent)
        return self._fitted[name]


def _without_copied_parents(chosen: dict[str, StoredSeries], arranged: Arranged) -> Arranged:
    """A backport of a stacked series may hold the parents' patches too, and then replaces them."""
    for name, copy in list(arranged.items()):
        parent = chosen[name].parent
        while parent and isinstance(copy, Fitted) and copy.commits and copy.name != name:
            below = arranged[parent]
            is_needed = any(below in one.stack[:-1] for one in _fitted_ones(arranged))
            if not is_needed and _subjects(chosen[parent]) <= _subjects(copy.series):
                arranged = {key: copy if one is below else one for key, one in arranged.items()}
            parent = chosen[parent].parent
    return arranged


def _subjects(series: StoredSeries) -> set[str]:
    return {patch.subject for patch in series.patches.values()}
