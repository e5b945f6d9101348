"""Makes certificates for tests."""

import subprocess
from pathlib import Path


class Authority:
    """`ca` is its own certificate."""

    def __init__(self, folder, name="ca"):
        self.folder = Path(folder)
        self.ca, self._key = self._make(name)

    def issue(self, name, hosts="IP:127.0.0.1,DNS:localhost"):
        """A certificate that serves and calls as `hosts`, and its key."""
        return self._make(
            name,
            *("-CA", self.ca, "-CAkey", self._key),
            *("-addext", "basicConstraints=critical,CA:FALSE"),
            *("-addext", f"subjectAltName={hosts}"),
        )

    def _make(self, name, *options):
        cert, key = self.folder / f"{name}.pem", self.folder / f"{name}.key"
        command = ["openssl", "req", "-x509", "-newkey", "ec", "-nodes", "-days", "2"]
        command += ["-pkeyopt", "ec_paramgen_curve:P-256", "-subj", f"/CN={name}"]
        subprocess.run(
            [*command, "-out", cert, "-keyout", key, *options], check=True, capture_output=True
        )
        return cert, key
