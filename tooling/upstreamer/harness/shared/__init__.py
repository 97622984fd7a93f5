"""What the command, the supervisor and the ranks all use.

What they tell each other: `job` (what to run), `events` (from the ranks), `reports` (to the
command), `activity` (what a rank was doing), `lockstep` (between pytest ranks), and `messages`
(how all of these travel).

Rules: `devices` (the table of devices; `rocm` finds AMD's), `variables` (a rank's environment),
`waits` (who waits for whom), `credentials` (what a secret is), `digests` (hashes of inputs), and
`patterns` (users' regexes).

The system: `reaper` (ending processes), `inotify`, `stacks`, `probe` (what is installed), and
`trace` (the log of --verbose).
"""
