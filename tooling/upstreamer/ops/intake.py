"""Applying a foreign patch to a tree: its paths, then its hunks, or the cause of a refusal."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

from upstreamer.adapters.git import unshipped
from upstreamer.adapters.git.apply import apply_exact, find_blob, is_applied
from upstreamer.adapters.git.repository import Repository
from upstreamer.adapters.patch_sources import Incoming
from upstreamer.model.diff import Diff, FileDiff
from upstreamer.model.errors import ConflictError, InputError
from upstreamer.model.foreign import fitting, paths
from upstreamer.model.foreign.draft import Change
from upstreamer.model.foreign.locating import Text

Entries = dict[str, tuple[str, str]]
_SUBMODULE = "160000"


class Intake:
    """One import. `objects` is another place that may have the files its patches were made from."""

    def __init__(
        self, repository: Repository, objects: Repository | None, release: str | None
    ) -> None:
        self._repository = repository
        self._stores = [each for each in (objects, repository) if each]
        self._release = release
        self._made: dict[str, bytes] = {}  # by earlier patches, for those that build on them
        self.notes: list[str] = []

    def apply(self, tree: str, incoming: Incoming, number: int) -> str:
        """The tree with the patch at position `number`. Raises InputError or ConflictError."""
        whole = Diff(tuple(self._resolve(tree, incoming)))
        live, waiting = unshipped.split(self._repository, self._release, tree, whole)
        change = incoming.draft.change
        if whole.files[-1] in waiting.files:
            if change.padded:  # only the file itself could vouch for those lines
                raise InputError(f"{incoming.label} is truncated in {whole.files[-1].new_path}")
            change = Change()
        changed = self._apply_files(tree, incoming, live.files, change) if live.files else tree
        return unshipped.carry(self._repository, changed, waiting, number)

    def _resolve(self, tree: str, incoming: Incoming) -> list[FileDiff]:
        """The patch's diffs, with paths from the tree's root."""
        entries = self._repository.entries(tree)
        modes = {path: mode for path, (mode, _) in entries.items()}

        def matches(file: FileDiff) -> bool:
            text = Text(self._content(file, entries) or b"")
            return all(text.find(hunk.side(b"-")) for hunk in file.hunks)

        files, strip = incoming.draft.change.files, incoming.strip
        try:
            if strip is None:
                strip = paths.choose_strip(files, modes, matches)
            resolved = paths.relocate(files, strip, modes)
        except ValueError as error:
            hint = "Say with -p how many leading folders to strip." * ("ambiguous" in str(error))
            raise InputError(f"{incoming.label}: {error}", hint or None) from None
        written, taken = files[0].new_path, resolved[0].new_path
        if incoming.strip is None and written not in (taken, f"a/{taken}", f"b/{taken}"):
            self.notes.append(f"{incoming.label}: took {written} to mean {taken}")
        return resolved

    def _apply_files(
        self, tree: str, incoming: Incoming, files: Sequence[FileDiff], change: Change
    ) -> str:
        if change.padded:
            self.notes.append(
                f"{incoming.label}: restored the blank lines that ended its last hunk"
            )
        changed = tree
        try:
            for batch in _batches(files):
                # Only the last diff can have been cut short.
                endings = [change if file is files[-1] else Change() for file in batch]
                changed = self._apply_batch(
                    changed, incoming, list(zip(batch, endings, strict=True))
                )
        except ConflictError as error:
            raise self._refusal(tree, incoming.label, files, error) from None
        return changed

    def _apply_batch(
        self, tree: str, incoming: Incoming, batch: list[tuple[FileDiff, Change]]
    ) -> str:
        entries = self._repository.entries(tree)
        fitted = [self._fit(incoming, file, entries, ending) for file, ending in batch]
        changed = apply_exact(self._repository, tree, Diff(tuple(file for file, _ in fitted)))
        # Git searches for each hunk itself, so see that it agreed.
        entries = self._repository.entries(changed)
        for file, result in fitted:
            mode, blob = entries.get(file.new_path, ("", None))
            if result is None or file.deletes or mode == _SUBMODULE:
                continue
            if not fitting.has_id(result, blob):
                raise InputError(
                    f"{incoming.label} is corrupt: git reads {file.new_path} otherwise"
                )
        return changed

    def _fit(
        self, incoming: Incoming, file: FileDiff, entries: Entries, end: Change
    ) -> tuple[FileDiff, bytes | None]:
        """The diff to give to git, and for a text file what must come of it."""
        if not file.creates and file.old_path not in entries:
            raise ConflictError(f"{file.old_path} does not exist")
        content = b"" if file.creates else self._content(file, entries)
        if content is None or not file.hunks:
            return file, None
        try:
            fitted = fitting.fit(file, content, self._base(file, content), end)
        except ConflictError as error:
            raise ConflictError(f"{file.old_path}: {error.message}") from None
        except InputError as error:
            message = f"{incoming.label}: {file.old_path}: {error.message}"
            raise InputError(message, error.hint) from None
        if file.new_blob and fitted.from_base is not None:
            self._made[file.new_blob] = fitted.from_base
        self.notes += (f"{incoming.label}: {file.new_path}: {note}" for note in fitted.notes)
        return fitted.file, fitted.result

    def _content(self, file: FileDiff, entries: Entries) -> bytes | None:
        mode, blob = entries.get(file.old_path, (_SUBMODULE, ""))
        return None if mode == _SUBMODULE or not file.hunks else self._repository.blob(blob)

    def _base(self, file: FileDiff, content: bytes) -> bytes | None:
        """The file that the diff was made from."""
        if file.creates:
            # A submodule's id is a commit's, and no checksum of the line that stands for it.
            return None if f"mode {_SUBMODULE}".encode() in b"".join(file.header) else b""
        if file.old_blob is None:
            return None
        if fitting.has_id(content, file.old_blob):
            return content
        if file.old_blob in self._made:
            return self._made[file.old_blob]
        found = (find_blob(store, file.old_blob) for store in self._stores)
        blobs = (blob for blob in found if blob is not None)
        return next((blob for blob in blobs if fitting.has_id(blob, file.old_blob)), None)

    def _refusal(
        self, tree: str, label: str, files: Sequence[FileDiff], error: ConflictError
    ) -> InputError | ConflictError:
        entries = self._repository.entries(tree)
        shares = [(file.new_path, self._applied_share(tree, file, entries)) for file in files]
        edits = any(file.hunks and not (file.creates or file.deletes) for file in files)
        if all(share == 1 for _, share in shares) or (
            not edits and is_applied(self._repository, tree, Diff(tuple(files)))
        ):
            return InputError(f"{label} is already applied, in the pin or by an earlier patch")
        if done := [path for path, share in shares if share]:
            return ConflictError(
                f"{label} does not apply: {error.message}; it is partly applied already, in "
                + ", ".join(done[:5]),
                "Nothing was imported. Take the parts that are there out of the patch.",
            )
        return ConflictError(
            f"{label} does not apply: {error.message}",
            "Nothing was imported. Make the patch against the series' pin and earlier patches.",
        )

    def _applied_share(self, tree: str, file: FileDiff, entries: Entries) -> float:
        if file.deletes:
            return file.old_path not in entries
        content = self._content(replace(file, old_path=file.new_path), entries)
        if content is None or file.creates:
            return is_applied(self._repository, tree, Diff((file,)))
        return fitting.applied_hunks(file, content, self._base(file, content)) / len(file.hunks)


def _batches(files: Sequence[FileDiff]) -> Iterator[list[FileDiff]]:
    """In diffs that were joined end to end, a file's second diff is against its first's result."""
    batch: list[FileDiff] = []
    written: set[str] = set()
    for file in files:
        if file.old_path in written and not (file.creates or file.moves):
            yield batch
            batch, written = [], set()
        batch.append(file)
        written.add(file.new_path)
    yield batch
