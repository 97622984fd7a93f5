"""Times a trivial proof in a tree of 20,000 files against the same proof in a tree of two."""

import statistics
import tempfile
from pathlib import Path

from launch import run, set_up, timed, upstreamer, with_upstreamer

FILES, TARGET, ROUNDS = 20_000, 1.5, 5


def fill(repository: Path, count: int) -> None:
    for number in range(count):
        file = repository / f"more/{number % 20}/{number % 500}/module_{number}.py"
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_text(f"VALUE = {number}\n" * 50)


def edit_the_patch(root: Path, number: int) -> None:
    """So that each round has an after side that no earlier one had."""
    checkout = Path(upstreamer(root, "apply", "toy/mean")["series"][0]["checkout"])
    with (checkout / "toy.py").open("a") as file:
        file.write(f"EDIT = {number}\n")
    identity = ("-c", "user.name=Benchmark", "-c", "user.email=b@example.org")
    run("git", "-C", checkout, *identity, "commit", "--all", "--amend", "--no-edit")
    upstreamer(root, "export")


def main() -> None:
    with tempfile.TemporaryDirectory() as folder:
        roots = Path(folder, "small"), Path(folder, "large")
        for root, count in zip(roots, (1, FILES - 1), strict=True):
            fill(root / "toy", count)
            set_up(root, cache=Path(folder, "cache"))
        rounds = []
        for number in range(ROUNDS + 1):
            for root in roots:
                edit_the_patch(root, number)
            rounds.append([timed(with_upstreamer, root, 1) for root in roots])
    later = list(map(statistics.median, zip(*rounds[1:], strict=True)))
    for name, (small, large) in (("the first run", rounds[0]), ("after an edit", later)):
        print(
            f"{name}: 2 files {small:.2f} s, {FILES} files {large:.2f} s: {large / small:.2f} times"
        )
    print(f"target: {TARGET} times at most")


if __name__ == "__main__":
    main()
