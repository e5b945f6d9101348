"""Drives embedserve_bench, which runs requests inside the server's engine."""

import subprocess
import tempfile
from pathlib import Path
from typing import Any

import numpy as np
from google.protobuf import descriptor_pb2, message_factory
from numpy.typing import NDArray

_DTYPES = {"float32": 1, "float16": 2, "int32": 5, "int64": 6}


def load_messages(build: Path) -> dict[str, Any]:
    files = descriptor_pb2.FileDescriptorSet.FromString((build / "embedserve.binpb").read_bytes())
    return dict(message_factory.GetMessages(files.file))


def tensor(array: NDArray[Any]) -> dict[str, Any]:
    return {"dtype": _DTYPES[array.dtype.name], "shape": array.shape, "data": array.tobytes()}


def array(packed: Any) -> NDArray[Any]:  # noqa: ANN401
    dtype = next(name for name, number in _DTYPES.items() if number == packed.dtype)
    return np.frombuffer(packed.data, dtype).reshape(packed.shape)


class Engine:
    def __init__(self, build: Path, devices: str) -> None:
        self._messages = load_messages(build)
        self._folder = tempfile.TemporaryDirectory()
        self._saved = 0
        self._process = subprocess.Popen(
            [build / "bin/embedserve_bench", devices],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            text=True,
            cwd=self._folder.name,
        )

    def close(self) -> None:
        self._process.communicate()
        self._folder.cleanup()

    def prepare(self, method: str, **fields: object) -> str:
        """Saves a request, and returns what to pass to `time`."""
        self._saved += 1
        request = self._messages[f"embedserve.v1.{method}Request"](**fields)
        Path(self._folder.name, str(self._saved)).write_bytes(request.SerializeToString())
        return f"{method} {self._saved}"

    def time(self, prepared: str) -> float:
        assert self._process.stdin and self._process.stdout
        print(prepared, file=self._process.stdin, flush=True)
        return float(self._process.stdout.readline())

    def call(self, method: str, **fields: object) -> Any:  # noqa: ANN401
        self.time(self.prepare(method, **fields) + " response")
        response = Path(self._folder.name, "response").read_bytes()
        return self._messages[f"embedserve.v1.{method}Response"].FromString(response)
