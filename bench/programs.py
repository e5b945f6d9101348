"""The C++ programs that time themselves, driven as driver.h describes."""

import contextlib
import os
import subprocess
import tempfile
from collections.abc import Iterator
from functools import partial
from io import FileIO
from pathlib import Path

import numpy as np
from options import options
from schema import Request, Sender
from timing import INPUTS, Array, Job, Lap


class Program:
    def __init__(self, process: subprocess.Popen[str]) -> None:
        self._process = process

    def read(self) -> str:
        assert self._process.stdout
        if not (line := self._process.stdout.readline()):
            raise RuntimeError(f"{self._process.args!r} has failed")
        return line.strip()

    def time(self, steps: list[str]) -> list[float]:
        print(*steps, file=self._process.stdin, flush=True)
        return [float(seconds) for seconds in self.read().split()]


@contextlib.contextmanager
def start(name: str, *arguments: str) -> Iterator[Program]:
    command = [str(options.build / "bin" / name), *arguments]
    with (
        tempfile.TemporaryDirectory() as folder,
        subprocess.Popen(
            command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True, cwd=folder
        ) as process,
    ):
        try:
            yield Program(process)
        finally:
            process.kill()


class _MemoryFile:
    """A file that leaves the disk alone, since some of what is timed waits for that."""

    def __init__(self, content: bytes = b"") -> None:
        self._file = FileIO(os.memfd_create("bench"))
        self.path = Path(f"/proc/{os.getpid()}/fd/{self._file.fileno()}")
        self.path.write_bytes(content)


class Cpp(Sender):
    """The C++ client, in bench_client."""

    _timed = slice(None)  # Which of an input's requests count.

    def __init__(self, program: Program) -> None:
        self._program = program

    def _decode(self, request: Request, result: bytes) -> Array:
        return np.frombuffer(result, np.float32)

    def job(self, inputs: list[list[Request]]) -> Job:
        files = [(each.method, _MemoryFile(each.encode())) for some in inputs for each in some]

        def steps(out: Path | str) -> list[str]:
            return [f"{m} {file.path} {'-' if i else out}" for i, (m, file) in enumerate(files)]

        def lap() -> list[float]:
            seconds = np.reshape(self._program.time(steps("-")), (len(inputs), -1))
            return [float(each[self._timed].sum()) for each in seconds]

        def first() -> Array:
            out = _MemoryFile()
            self._program.time(steps(out.path)[: len(inputs[0])])
            return self._decode(inputs[0][0], out.path.read_bytes())

        return Job(lap, first)


class Engine(Cpp):
    """The server less its transport, in bench_engine. Of training it times only the push."""

    _timed = slice(-1, None)

    def _decode(self, request: Request, result: bytes) -> Array:
        return request.decode(result)


@contextlib.contextmanager
def echo(*exchanges: tuple[int, int]) -> Iterator[Lap]:
    """Times these exchanges together, each the bytes of a request and of its reply."""
    steps = [f"{request} {reply} -" for request, reply in exchanges] * INPUTS
    with start("bench_echo") as server, start("bench_echo", server.read()) as client:
        yield lambda: np.reshape(client.time(steps), (INPUTS, -1)).sum(1).tolist()


@contextlib.contextmanager
def touch(
    sources: tuple[int, int], targets: tuple[int, int], inputs: list[list[Array]]
) -> Iterator[dict[str, Lap]]:
    """A lap of bench_touch for each prefetch distance. Only an input's last step is timed."""
    files = [_MemoryFile(words.astype(np.uint32).tobytes()) for some in inputs for words in some]

    def lap(ahead: int) -> list[float]:
        steps = len(inputs[0])
        return program.time([f"{ahead} {file.path} -" for file in files])[steps - 1 :: steps]

    with start("bench_touch", *map(str, sources + targets)) as program:
        yield {f"{ahead} ahead": partial(lap, ahead) for ahead in (12, 24, 48)}
