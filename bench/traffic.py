"""A kernel's memory traffic alone: the same rows in the same order, with no arithmetic.

What a kernel must also do, such as checking ids and sorting them, is done here beforehand.
"""

from contextlib import AbstractContextManager, nullcontext
from typing import TypeAlias

import numpy as np
import programs
from options import options
from timing import Lap
from workloads import Ints, Workload

Traffic: TypeAlias = AbstractContextManager[dict[str, Lap]]


def _bags(lengths: Ints, targets: Ints, sources: Ints) -> Ints:
    return np.concatenate([[len(lengths), 0], lengths.cumsum(), targets, sources])


def of_lookup(workload: Workload, row_bytes: int, reply_bytes: int) -> Traffic:
    """Each id's row is read, and each bag's reply written."""
    if options.gpu:
        return nullcontext({})
    bags = np.arange(len(workload.batches[0].lengths))
    inputs = [[_bags(each.lengths, bags, workload.joined_ids(each))] for each in workload.batches]
    return programs.touch((sum(workload.rows), row_bytes), (len(bags), reply_bytes), inputs)


def of_step(workload: Workload, row_bytes: int) -> Traffic:
    """Each id's gradient is read, and each distinct row written, in `row_bytes` with its state."""
    if options.gpu:
        return nullcontext({})
    bags = np.arange(len(workload.batches[0].lengths))
    inputs = []
    for batch in workload.batches:
        ids = workload.joined_ids(batch)
        rows, counts = np.unique(ids, return_counts=True)
        gradients = bags.repeat(batch.lengths)[ids.argsort(kind="stable")]
        forward = _bags(0 * counts, rows, gradients[:0])  # It leaves rows in the caches.
        inputs.append([forward, _bags(counts, rows, gradients)])
    return programs.touch((len(bags), 4 * workload.dim), (sum(workload.rows), row_bytes), inputs)
