"""How two contenders are timed and reported."""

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


def heading(title: str, peer: str) -> None:
    print(f"\n| {title:<42} | {peer + ', ms':>12} | embedserve, ms | Ratio |")
    print(f"|{'-' * 44}|{'-' * 13}:|{'-' * 15}:|------:|")


def compare(name: str, peer: Timer, ours: Timer) -> None:
    theirs, mine = medians(peer, ours)
    print(f"| {name:<42} | {theirs * 1e3:12.2f} | {mine * 1e3:14.3f} | {theirs / mine:5.1f} |")
