"""Drives a real server with grpcurl: the manual's own calls, health, reflection and the token.

The server is $EMBEDSERVE_BUILD/bin/embedserve. This needs only Python's standard library.
"""

import argparse
import json
import os
import re
import shlex
import shutil
import subprocess
import sys
import tempfile
import unittest
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parents[1]))
from docs.pages import GRPCURL_BLOCKS
from servers import Server

README_ADDRESS = "127.0.0.1:50051"
SERVICE = "embedserve.v1.EmbeddingService"
HEALTH = "grpc.health.v1.Health"
TIMEOUT = 60
SKIPPED = 77  # As CMakeLists.txt tells CTest.
UNAUTHENTICATED = 64 + 16  # grpcurl exits with 64 plus the status code.


def readme_calls():
    """Yields the words of each grpcurl command in the manual, and the answer below it."""
    for block in GRPCURL_BLOCKS:
        for entry in re.split(r"^\$ ", block.text.replace("\\\n", ""), flags=re.M)[1:]:
            command, _, answer = entry.partition("\n")
            yield shlex.split(command, comments=True), answer.strip()


def json_values(text):
    """The JSON values in the text: one, or several from a streaming call."""
    values = []
    while text := text.lstrip():
        value, end = json.JSONDecoder().raw_decode(text)
        values.append(value)
        text = text[end:]
    return values


def run(words):
    return subprocess.run(words, capture_output=True, text=True, timeout=TIMEOUT, check=False)


class SmokeTest(unittest.TestCase):
    def start(self, token=""):
        folder = self.enterContext(tempfile.TemporaryDirectory())
        as_user = []
        if (uid := options.uid) is not None:
            os.chown(folder, uid, uid)
            as_user = ["setpriv", f"--reuid={uid}", f"--regid={uid}", "--clear-groups"]
        server = Server(folder, env={"EMBEDSERVE_TOKEN": token}, prefix=as_user)
        self.server = self.enterContext(server)

    def grpcurl(self, *words, authorization=None):
        header = ["-H", f"authorization: {authorization}"] if authorization else []
        return run(["grpcurl", "-plaintext", *header, self.server.address, *words])

    def output(self, result):
        self.assertEqual(result.returncode, 0, f"{shlex.join(result.args)}\n{result.stderr}")
        return result.stdout

    def check_health_and_reflection(self):
        health = self.output(self.grpcurl(f"{HEALTH}/Check"))
        self.assertEqual(json.loads(health), {"status": "SERVING"})
        self.assertLessEqual({SERVICE, HEALTH}, set(self.output(self.grpcurl("list")).split()))
        description = self.output(self.grpcurl("describe", SERVICE))
        for method in ("CreateTable", "Lookup", "Push", "Sample", "Scan", "Upsert"):
            self.assertIn(f"rpc {method} ", description)

    def test_readme_calls_give_the_answers_shown(self):
        self.start()
        calls = list(readme_calls())
        self.assertTrue(any(answer for _, answer in calls), "the README shows no call's answer")
        for words, answer in calls:
            words[words.index(README_ADDRESS)] = self.server.address
            actual = self.output(run(words))
            if answer:
                self.assertEqual(json_values(actual), json_values(answer), shlex.join(words))

    def test_health_and_reflection(self):
        self.start()
        self.check_health_and_reflection()

    def test_token_guards_all_but_health_and_reflection(self):
        token = "smoke-test-0123456789abcdef"
        self.start(token)
        methods = self.output(self.grpcurl("list", SERVICE)).split()
        self.assertIn(f"{SERVICE}.Lookup", methods)
        for method in methods:
            result = self.grpcurl(method)
            self.assertEqual(result.returncode, UNAUTHENTICATED, f"{method}: {result.stderr}")
        list_tables = f"{SERVICE}/ListTables"
        for wrong in ("Bearer", f"Bearer {token[:-1]}", f"Bearer {token}0"):
            result = self.grpcurl(list_tables, authorization=wrong)
            self.assertEqual(result.returncode, UNAUTHENTICATED, f"{wrong}: {result.stderr}")
        tables = self.output(self.grpcurl(list_tables, authorization=f"Bearer {token}"))
        self.assertEqual(json.loads(tables), {})
        self.check_health_and_reflection()
        self.assertNotIn(token, self.server.log())


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--uid", type=int, help="run the server as this user; needs root")
    options = parser.parse_args()
    if not shutil.which("grpcurl"):
        print("grpcurl is not on PATH. `./dev test` installs it, from conda-forge.")
        sys.exit(SKIPPED)
    unittest.main(argv=sys.argv[:1], verbosity=2)
