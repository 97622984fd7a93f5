"""What runs inside a rank: the user's program, and what observes it without changing what it does.

warm_parent   imports torch once, and forks the ranks
scout         finds the library's dependencies that a parent can import too
bytecode      compiles each version of a file once
program       runs the script, pytest or the command as one rank; start here
watch         installs the observers below, and notices crashes that an exit code hides
files         what is imported, read and written
frameworks    each test of pytest and unittest
comms         collectives, messages and waits; `flight` reads torch's own records of them
              `splits` and `connecting` add what those lack of all_to_all and of NCCL
device_waits  which of NCCL's operations hold up a thread that waits for its GPU
              `syncs` finds a thread in `.item()` and the like
heartbeat     a thread that shows progress, and answers the supervisor's questions
threads       whether any thread can go on by itself
debugger      under `try`: pdb on one rank; `interactive` has what else differs there
hooks         how the observers wrap other people's functions
startup/      brings the observers into each Python that a rank starts
"""
