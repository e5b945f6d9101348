"""A private network, with a namespace for each program and links that can be cut."""

import functools
import inspect
import json
import os
import subprocess
import sys

import pytest

UNSHARE = ["unshare", "--map-root-user", "--net", "--mount"]
HUB = "192.0.2.254"


def run(*command, **options):
    done = subprocess.run(command, capture_output=True, text=True, check=False, **options)
    assert done.returncode == 0, f"{command}\n{done.stdout}{done.stderr}"
    return done.stdout


def isolated(test):
    """Runs the test in a pytest of its own, which has only a loopback and mounts of its own."""

    @functools.wraps(test)
    def wrapper(tmp_path, **fixtures):
        if "IN_TEST_NAMESPACE" in os.environ:
            links = json.loads(run("ip", "-json", "link", "show", "up"))
            assert not any(links), "this network namespace is not a new one"
            run("ip", "link", "set", "lo", "up")
            return test(tmp_path=tmp_path, **fixtures)
        trial = "ip link add name a type veth peer name b && nft add table ip t"
        tried = subprocess.run([*UNSHARE, "sh", "-c", trial], capture_output=True, check=False)
        if tried.returncode:
            pytest.skip(f"cannot make a network namespace: {tried.stderr.decode().strip()}")
        command = [
            *["setpriv", "--pdeathsig=KILL", *UNSHARE, sys.executable, "-m", "pytest", "-qs"],
            *["-p", "no:cacheprovider", f"--basetemp={tmp_path}/inside"],
            f"{inspect.getfile(test)}::{test.__name__}",
        ]
        inside = subprocess.run(command, env=os.environ | {"IN_TEST_NAMESPACE": "1"}, check=False)
        if inside.returncode:
            pytest.fail("it failed in its namespace; see its output", pytrace=False)

    return wrapper


def ip_of(program):
    return program.address.partition(":")[0]


class Network:
    """For an `isolated` test, whose own namespace is the router between all hosts."""

    def __init__(self, folder):
        assert "IN_TEST_NAMESPACE" in os.environ
        self._folder = folder
        self._hosts = 0
        run("sh", "-c", "echo 1 >/proc/sys/net/ipv4/ip_forward")
        run("ip", "address", "add", HUB, "dev", "lo")
        run("nft", "add table ip t; add chain ip t cuts { type filter hook forward priority 0; }")

    def host(self):
        """An address to listen on, and the prefix of a command that can."""
        self._hosts += 1
        ip, link = f"192.0.2.{self._hosts}", f"host{self._hosts}"
        namespace = self._folder / f"{link}.net"
        namespace.touch()
        run("unshare", f"--net={namespace}", "true")
        outside = f"""link add name {link} up type veth peer name eth0 netns {namespace}
                      route add {ip} dev {link} src {HUB}"""
        inside = f"""link set lo up
                     link set eth0 up
                     address add {ip} peer {HUB} dev eth0
                     route add default via {HUB}"""
        prefix = ("nsenter", f"--net={namespace}")
        run("ip", "-batch", "-", input=outside)
        run(*prefix, "ip", "-batch", "-", input=inside)
        return f"{ip}:50051", prefix

    def cut_calls(self, caller, callee):
        """Drops what `caller` sends to `callee`'s port. Calls the other way still work."""
        self._drop(caller, callee, "dport")

    def cut_answers(self, caller, callee):
        """A call on an open connection arrives, and its answer is dropped."""
        self._drop(callee, caller, "sport")

    def cut(self, one, other):
        self.cut_calls(one, other)
        self.cut_calls(other, one)

    def heal(self):
        """Fails if the cuts had no effect."""
        rules = json.loads(run("nft", "--json", "list chain ip t cuts"))["nftables"]
        parts = [part for each in rules if "rule" in each for part in each["rule"]["expr"]]
        assert sum(part["counter"]["packets"] for part in parts if "counter" in part) > 0
        run("nft", "flush chain ip t cuts")

    def _drop(self, source, target, port):
        match = f"ip saddr {ip_of(source)} ip daddr {ip_of(target)} tcp {port} 50051"
        run("nft", f"add rule ip t cuts {match} counter drop")
