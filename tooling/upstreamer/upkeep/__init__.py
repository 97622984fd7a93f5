"""The commands that set up and look after a workspace and the cache. They are independent.

init       makes a workspace; `nightly_workflow` adds the GitHub Actions workflow
doctor     checks the machine and the workspace; `mending` removes damage from the cache
selftest/  `doctor --ranks`: runs known faults, and checks what is said of them
fetch      fills the cache, for a machine with no network
clean      removes what can be made again
"""
