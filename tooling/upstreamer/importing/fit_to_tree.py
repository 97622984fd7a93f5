"""Applies a foreign patch to a tree that may differ from the one that it was made for.

The new content of each text file is worked out here, by the first of these rules that serves:

1. The file that the diff was made from, its base, is known. The diff is applied there, and the
   result is merged three ways. The merge counts only if it changes the same functions.
2. Each hunk matches exactly once in its function; see `patches.placement`.

Git then applies the rest: modes, renames, binaries and submodules.
"""

import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace

from upstreamer.base.errors import ConflictError, InputError
from upstreamer.git.apply import apply_exact, is_applied
from upstreamer.git.merge import Merger
from upstreamer.git.repository import FILE, SUBMODULE, Entry, Repository, is_folder
from upstreamer.importing import paths, repair
from upstreamer.importing.repair import LenientSource, has_id
from upstreamer.importing.sources import Incoming, Sources
from upstreamer.patches import placement
from upstreamer.patches.diff import Diff, FileDiff, Hunk, split_lines
from upstreamer.patches.mail_body import MailedDiff
from upstreamer.patches.placement import Source
from upstreamer.upstream import unshipped

_THERE_ALREADY = "its change is there already"


class Fitter:
    """Fits the patches of one import, in turn. Its notes go to `sources.notes`.

    `tip` is the commit whose history shows renames. If the pin is a release, `release` names it,
    and the changes to files that it does not ship are kept aside.
    """

    def __init__(
        self, merger: Merger, sources: Sources, tip: str, release: str | None = None
    ) -> None:
        self._merger, self._sources, self._tip, self._release = merger, sources, tip, release
        self._repository: Repository = merger.repository

    def apply(self, tree: str, incoming: Incoming, number: int) -> str:
        """The tree with the patch at position `number`. Raises InputError or ConflictError."""
        label, ending = incoming.label, incoming.draft.change
        whole = Diff(tuple(self._with_tree_paths(tree, incoming)))
        live, waiting = unshipped.split(self._repository, self._release, tree, whole)
        if ending.padded and whole.files[-1] in waiting.files:  # no file can vouch for those lines
            raise InputError(f"{label} is truncated in {whole.files[-1].new_path}")
        notes = ["restored the blank lines that ended its last hunk"] if ending.padded else []
        changed = tree
        try:
            for batch in _batches(live.files):
                fitted = []
                for file in batch:
                    if self._is_done(changed, file, batch):
                        notes.append(f"{file.new_path}: {_THERE_ALREADY}")
                        continue
                    # Only the last diff can have been cut short.
                    own_ending = ending if file is whole.files[-1] else MailedDiff()
                    fitted.append(self._fit(changed, file, own_ending, notes))
                changed = apply_exact(self._repository, changed, Diff(tuple(fitted)))
        except ConflictError as error:
            raise self._refusal(tree, label, live.files, error) from None
        except InputError as error:
            raise InputError(f"{label}: {error.message}", error.hint) from None
        if changed == tree and not waiting.files:
            raise _already_applied(label)
        self._sources.notes += (f"{label}: {note}" for note in notes)
        return unshipped.carry(self._repository, changed, waiting, number)

    def _with_tree_paths(self, tree: str, incoming: Incoming) -> list[FileDiff]:
        modes = {path: entry.mode for path, entry in self._repository.entries(tree).items()}

        def matches(file: FileDiff) -> bool:
            source = self._source(tree, file.old_path) or Source("", b"")
            return all(source.find(hunk.side(b"-")) for hunk in file.hunks)

        files, strip = incoming.draft.change.files, incoming.strip
        try:
            level = paths.choose_strip(files, modes, matches) if strip is None else strip
            resolved = paths.relocate(files, level, modes)
        except paths.AmbiguousPathError as error:
            hint = "Say with -p how many leading folders to strip."
            raise InputError(f"{incoming.label}: {error}", hint) from None
        except ValueError as error:
            raise InputError(f"{incoming.label}: {error}") from None
        written, taken = files[0].new_path, resolved[0].new_path
        if strip is None and written not in (taken, f"a/{taken}", f"b/{taken}"):
            self._sources.notes.append(f"{incoming.label}: took {written} to mean {taken}")
        return resolved

    def _is_done(self, tree: str, file: FileDiff, batch: list[FileDiff]) -> bool:
        """Whether the `index` line shows that the tree has the result of a file's diff."""
        path, entry = file.new_path, self._entry(tree, file.new_path)
        if file.deletes:
            done = not entry and self._base(tree, file) and not self._new_name(tree, path)
        else:
            modes = re.findall(rb"(?m)^new (?:file )?mode (\d+)", b"".join(file.header))
            has_mode = entry and modes in ([], [entry.mode.encode()])
            done = entry and has_mode and entry.id.startswith(file.new_blob or "unknown")
        return bool(done) and not file.moves and sum(path == other.old_path for other in batch) == 1

    def _fit(self, tree: str, file: FileDiff, ending: MailedDiff, notes: list[str]) -> FileDiff:
        """The same change, as a diff that git can apply to `tree` in only one way."""
        base, path, own_notes = self._base(tree, file), file.new_path, list[str]()
        if not file.creates and not self._entry(tree, file.old_path):
            if not base or file.moves or not (new_name := self._new_name(tree, path)):
                raise ConflictError(f"{file.old_path} does not exist")
            own_notes.append(f"upstream has renamed it to {new_name}")
            file = paths.with_paths(file, new_name, new_name)
        target = base if file.creates else self._source(tree, file.old_path)
        if file.hunks and target:
            try:
                result = self._new_content(file, target, base, ending, own_notes)
            except ValueError as error:
                raise ConflictError(f"{file.old_path}: {error}") from None
            except InputError as error:
                raise InputError(f"{file.old_path}: {error.message}", error.hint) from None
            own_notes = [_THERE_ALREADY] if result == target.content else own_notes
            file = _as_one_hunk(file, target.content, result)
        notes += (f"{path}: {note}" for note in dict.fromkeys(own_notes))
        return file

    def _new_content(
        self,
        file: FileDiff,
        target: Source,
        base: Source | None,
        ending: MailedDiff,
        notes: list[str],
    ) -> bytes:
        if base:
            file, theirs = repair.apply_to_base(file, base, ending, notes)
            if base.content == target.content:
                return theirs
            if (merged := self._merge(base, target, theirs, notes)) is not None:
                return merged
            ending = MailedDiff()  # the base has shown that the diff is whole
        old = file.hunks[-1].side(b"-")
        if not target.find(old) and (
            ending.padded or (ending.unterminated and target.find(old[:-1]))
        ):
            raise InputError("the patch is truncated: its last hunk lacks lines that it announces")
        placed = placement.place(file, target, base)
        result = repair.apply_unchecked(placed, target, ending, notes)
        notes += _landings(file, placed, target, Source(target.path, result))
        return result

    def _merge(self, base: Source, ours: Source, theirs: bytes, notes: list[str]) -> bytes | None:
        """Merge three ways. None on a conflict, and where the change went to another function."""
        repository = self._repository
        # Writing `theirs` also makes it known as the base of a later patch.
        blobs = map(repository.write_blob, (base.content, ours.content, theirs))
        trees = (repository.edited(None, {"file": Entry(FILE, blob)}) for blob in blobs)
        if (tree := self._merger.merge(*trees).tree) is None:
            return None
        merged = repository.content(repository.entry(tree, "file"))
        meant, hit = _changed_functions(base, theirs), _changed_functions(ours, merged)
        gained, lost = hit - meant, meant - hit
        note = "it was made for another version of this file, and was merged three ways"
        if gained:
            # Git merges by lines, so it can take a twin for the function. Only a rename will do.
            if (
                not lost
                or gained & {None, *base.outline.starts}
                or lost & {None, *ours.outline.starts}
            ):
                return None
            now, before = (", ".join(sorted(map(str, names))) for names in (gained, lost))
            note += f"; it changes {now} in place of {before}"
        notes.append(note)
        return merged

    def _base(self, tree: str, file: FileDiff) -> Source | None:
        """The file that the diff was made from, if it is at hand and the hunks are at its lines."""
        if file.creates:
            # A submodule's id is a commit's, and no checksum of the line that stands for it.
            is_submodule = file.has_header(f"new file mode {SUBMODULE}".encode())
            contents = iter([] if is_submodule else [b""])
        else:
            contents = self._earlier_contents(tree, file)
        starts = [hunk.start for hunk in file.hunks]
        in_order = all(
            hunk.end <= start for hunk, start in zip(file.hunks, starts[1:], strict=False)
        )
        for source in (LenientSource(file.old_path, content) for content in contents):
            if in_order and all(source.holds(hunk.side(b"-"), hunk.start) for hunk in file.hunks):
                return source
        return None

    def _earlier_contents(self, tree: str, file: FileDiff) -> Iterator[bytes]:
        """The blob that the `index` line names, or else the file in a `base-commit`."""
        old_blob, own = file.old_blob, self._entry(tree, file.old_path)
        if old_blob and own and own.mode != SUBMODULE and own.id.startswith(old_blob):
            yield self._repository.content(own)  # the usual case, which needs no search
        for store in filter(None, (self._repository, self._sources.objects)):
            if old_blob and (blob := store.find(old_blob)) and has_id(blob[1], old_blob):
                yield blob[1]
            for commit in self._sources.base_commits:
                entry = store.has(f"{commit}^{{tree}}") and store.entry(commit, file.old_path)
                if entry and entry.id.startswith(old_blob or ""):
                    yield store.content(entry)

    def _new_name(self, tree: str, path: str) -> str | None:
        """The name that the upstream's history gives a file now, if it was not simply deleted."""
        seen = set()
        while path not in seen and not self._entry(tree, path):
            seen.add(path)
            for commit in self._repository.commits_changing(self._tip, path)[:1]:
                if parent := self._repository.find_commit(f"{commit}^"):
                    path = self._repository.renames(parent, commit).get(path, path)
        return None if path in seen else path

    def _entry(self, tree: str, path: str) -> Entry | None:
        entry = self._repository.entry(tree, path)
        return None if is_folder(entry) else entry

    def _source(self, tree: str, path: str) -> Source | None:
        if (entry := self._entry(tree, path)) is None or entry.mode == SUBMODULE:
            return None
        return LenientSource(path, self._repository.content(entry))

    def _refusal(
        self, tree: str, label: str, files: Sequence[FileDiff], error: ConflictError
    ) -> InputError | ConflictError:
        applied = [(file.new_path, self._applied_parts(tree, file)) for file in files]
        edits = any(file.hunks and not (file.creates or file.deletes) for file in files)
        if all(all(parts) for _, parts in applied) or (
            not edits and is_applied(self._repository, tree, Diff(tuple(files)))
        ):
            return _already_applied(label)
        message = f"{label} does not apply: {error.message}"
        advice = "Make the patch against the series' pin and earlier patches."
        if done := [path for path, parts in applied if any(parts)]:
            message += f"; it is partly applied already, in {', '.join(done[:5])}"
            advice = "Take the parts that are there out of the patch."
        return ConflictError(message, f"Nothing was imported. {advice}")

    def _applied_parts(self, tree: str, file: FileDiff) -> list[bool]:
        """For each hunk, or else for the file as a whole, whether the tree has its result."""
        if file.deletes:
            return [not self._entry(tree, file.old_path)]
        target = self._source(tree, file.new_path)
        if target is None or file.creates or not file.hunks:
            return [is_applied(self._repository, tree, Diff((file,)))]
        if has_id(target.content, file.new_blob):
            return [True]
        base = self._base(tree, file)
        return [bool(placement.results(hunk, target, base)) for hunk in file.hunks]


def _already_applied(label: str) -> InputError:
    return InputError(f"{label} is already applied, in the pin or by an earlier patch")


def _batches(files: Sequence[FileDiff]) -> Iterator[list[FileDiff]]:
    """Groups that git applies at once. A file's second diff is against its first one's result."""
    batch: list[FileDiff] = []
    written: set[str] = set()
    for file in files:
        if file.old_path in written and not (file.creates or file.moves):
            yield batch
            batch, written = [], set()
        batch.append(file)
        written.add(file.new_path)
    yield batch


def _as_one_hunk(file: FileDiff, old: bytes, new: bytes) -> FileDiff:
    """A diff that replaces the whole file, so that git has nothing to search for."""
    header, lines = b"@@", []
    for mark, content in ((b"-", old), (b"+", new)):
        side = [mark + line for line in split_lines(content)]
        header += b" %s%d,%d" % (mark, bool(side), len(side))
        if content and not content.endswith(b"\n"):
            side[-1:] = [side[-1] + b"\n", b"\\ No newline at end of file\n"]
        lines += side
    return replace(file, hunks=(Hunk(0, b"", header + b" @@\n", tuple(lines)),))


def _changed_functions(old: Source, content: bytes) -> set[str | None]:
    """The functions whose own lines differ in `content`. None stands for the lines outside any."""
    versions = []
    for source in (old, Source(old.path, content)):
        versions.append(defaultdict[str | None, list[bytes]](list))
        for index, line in enumerate(source.lines):
            if line.strip():
                versions[-1][source.function_at(index)].append(line)
    before, after = versions
    return {name for name in {*before, *after} if before[name] != after[name]}


def _landings(file: FileDiff, placed: FileDiff, old: Source, new: Source) -> Iterator[str]:
    """A note for each hunk that went into a function, or to another line than its own."""
    growth = 0
    for written, hunk in zip(file.hunks, placed.hunks, strict=True):
        above, below = hunk.context
        added = hunk.side(b"+")[above:]
        if len(hunk.side(b"-")) > above + below and hunk.lines[above].startswith(b"-"):
            function = old.function_at(hunk.start + above)
        else:
            blank = next((at for at, line in enumerate(added) if line.strip()), 0)
            function = new.function_at(hunk.start + growth + above + blank)
        growth += len(hunk.side(b"+")) - len(hunk.side(b"-"))
        note = f"the hunk at line {written.start + 1} went to line {hunk.start + 1}"
        shown = set(re.findall(rb"\w+", b" ".join([hunk.heading, *hunk.lines[: above + 1]])))
        if function and shown.issuperset(function.encode().split(b".")):
            yield f"{note}, in {function}"
        elif function or hunk.start != written.start:
            inside = f", in {function}" if function else ""
            yield f"{note}{inside}, which only its lines vouch for: check that this is the place"
