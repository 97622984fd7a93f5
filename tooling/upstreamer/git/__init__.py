"""Everything that runs git. Start with `repository`, the API for blobs, trees and commits.

command       runs git, so that the user's settings cannot change a result
repository    reads and writes objects, with no work tree
apply, merge  make new trees: from a diff, or by a three-way merge
memo          remembers answers that never change, such as a merge's
clone         an upstream's cached clone: `remote` fetches commits into it, `archives` adds
              releases, and `health` mends it
checkout      the work tree that a user edits
outgoing      commits in the user's name, and pushes them
ignored       asks which of a workspace's files git ignores
"""
