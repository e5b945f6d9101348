"""How contenders are timed and reported."""

import statistics
import time
from collections.abc import Callable

from workloads import INPUTS

Timer = Callable[[int], float]  # Runs the numbered input, and returns the seconds that it took.


def timed(work: Callable[[int], object]) -> Timer:
    def timer(index: int) -> float:
        start = time.perf_counter()
        work(index)
        return time.perf_counter() - start

    return timer


def medians(*timers: Timer, rounds: int = 3) -> list[float]:
    """The contenders take turns, so that a busy spell on the machine falls on all of them."""
    times: list[list[float]] = [[] for _ in timers]
    for _ in range(rounds):
        for timer, seen in zip(timers, times, strict=True):
            time.sleep(0.05)  # PyTorch's threads spin for a while after their last work.
            timer(INPUTS - 1)
            seen += [timer(index) for index in range(INPUTS)]
    return [statistics.median(seen) for seen in times]


def print_row(name: str, *cells: str | float, rule: bool = False) -> None:
    """A row of a Markdown table. Numbers are seconds, and are shown as milliseconds."""
    texts = [cell if isinstance(cell, str) else f"{cell * 1e3:.3g}" for cell in cells]
    print(f"| {name:<38} | {' | '.join(f'{text:>10}' for text in texts)} |", flush=True)
    if rule:
        print(f"|{'-' * 40}|{('-' * 11 + ':|') * len(cells)}")


def compare(name: str, peer: Timer, ours: Timer) -> None:
    theirs, mine = medians(peer, ours, rounds=5)
    print_row(name, theirs, mine, f"{theirs / mine:.1f}")
