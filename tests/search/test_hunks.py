"""What a series' files hold with only some of its hunks."""

from itertools import pairwise

from hypothesis import given, settings
from hypothesis import strategies as st

from upstreamer.git.repository import FILE, Entry, Repository
from upstreamer.search.hunks import Hunks

# Where an edit starts, how many lines it removes, and how many it adds.
edits = st.lists(st.tuples(st.integers(0, 30), st.integers(0, 2), st.integers(0, 2)), max_size=3)
commits = st.lists(st.tuples(edits, st.booleans()), min_size=2, max_size=5)


@settings(max_examples=25)
@given(commits, st.sampled_from([1, 3]))
def test_each_run_of_patches_gives_back_its_commits_file(tmp_path_factory, commits, context):
    repository = Repository.create(tmp_path_factory.mktemp("example"))
    lines, texts = [b"%d\n" % number for number in range(30)], []
    for step, (own_edits, lacks_last_newline) in enumerate(commits):
        for at, removed, added in own_edits:
            lines[at : at + removed] = [b"%d %d\n" % (step, at)] * added
        texts.append(b"".join(lines).rstrip() if lacks_last_newline else b"".join(lines))
    blobs = map(repository.write_blob, texts)
    trees = [repository.edited(None, {"file": Entry(FILE, blob)}) for blob in blobs]
    diffs = {str(at): repository.diff(*pair, context) for at, pair in enumerate(pairwise(trees), 1)}
    hunks = Hunks.of(diffs, {"file": texts[0]}.__getitem__)
    for count, text in enumerate(texts):
        kept = [at for at, part in enumerate(hunks.parts) if int(part.patch) <= count]
        assert hunks.texts(kept) == ({"file": text} if hunks.parts else {})
