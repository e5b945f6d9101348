"""Trainers and readers against three servers with two copies of each cell, under faults.

Each fault happens once. With FAULT_ROUNDS=N they happen N times in random order, and so do
some more.
"""

import os
import random
import time

import pytest
from clusters import Cluster
from load import Load
from namespaces import Network, isolated
from sums import CELLS

ROUNDS = int(os.environ.get("FAULT_ROUNDS", "1"))
FLAGS = f"--cells={CELLS}", "--replicas=2", "--checkpoint_mib=1", "--replace_after=10m"
LEASE = 3


def others(cluster, victim):
    return [server for server in cluster.running if server is not victim]


def await_takeover(cluster, load, victim):
    """All work goes on, though the victim is not back."""
    load.await_progress()
    cluster.await_state(
        lambda state: all(s is not victim for _, s in cluster.holders("primary", described=state)),
        others(cluster, victim)[0],
    )


def kill(cluster, load, victim, _):
    victim.kill()
    await_takeover(cluster, load, victim)
    victim.start()


def pause(cluster, load, victim, witness):
    victim.pause()
    await_takeover(cluster, load, victim)
    witness.await_round(time.monotonic())  # Its next reads wait in the victim's socket.
    time.sleep(0.1)
    victim.resume()


def restart(cluster, load, victim, _):
    earlier = {server: len(server.log()) for server in others(cluster, victim)}
    victim.stop()
    load.await_progress()
    for server, length in earlier.items():
        # Its callers would wait for a takeover.
        assert f"handing it to {victim.address}" not in server.log()[length:]
    victim.start()


def stop_etcd(cluster, load, *_):
    cluster.etcd.kill()
    time.sleep(LEASE + 1)
    load.await_progress()
    cluster.etcd.start()


def kill_without_etcd(cluster, load, victim, _):
    cluster.etcd.kill()
    victim.kill()
    time.sleep(random.uniform(0, LEASE))
    cluster.etcd.start()
    await_takeover(cluster, load, victim)
    victim.start()


def kill_all_in_turn(cluster, load, victim, _):
    """The first to return has copies that are out of date, and no one to tell it so but etcd."""
    victim.kill()
    await_takeover(cluster, load, victim)
    rest = others(cluster, victim)
    for server in rest:
        server.kill()
    victim.start()
    time.sleep(LEASE + 1)
    for server in rest:
        server.start()


def kill_all_but_one(cluster, load, victim, _):
    """It takes three copies."""
    victim.kill()
    await_takeover(cluster, load, victim)
    second = random.choice(cluster.running)
    second.kill()
    await_takeover(cluster, load, second)
    victim.start()
    second.start()


def kill_at_random(cluster, *_):
    """Within takeovers, catching up and handovers."""
    for _ in range(4):
        server = random.choice(cluster.servers)
        random.choice([server.kill, server.stop])()
        time.sleep(random.uniform(0, LEASE + 1) ** 2 / 4)
        server.start()
        time.sleep(random.uniform(0, 0.3))


def isolate(cluster, load, victim, witness):
    """Clients still reach it."""
    for program in [cluster.etcd, *others(cluster, victim)]:
        cluster.network.cut(victim, program)
    await_takeover(cluster, load, victim)
    witness.await_round(time.monotonic())
    cluster.network.heal()


def cut_from_etcd(cluster, load, victim, witness):
    cluster.network.cut(victim, cluster.etcd)
    cluster.await_state(
        lambda state: not cluster.listing(state, victim).alive, others(cluster, victim)[0]
    )
    await_takeover(cluster, load, victim)
    witness.await_round(time.monotonic())
    cluster.network.heal()


def between_servers(name, cut):
    """Steps and stock clients need the links between servers, and wait until they are back."""

    def fault(cluster, load, victim, _):
        for other in others(cluster, victim):
            cut(cluster.network, victim, other)
        load.await_progress(of="library")
        cluster.network.heal()

    fault.__name__ = name
    return fault


LINK_FAULTS = [
    isolate,
    cut_from_etcd,
    between_servers("cut_from_servers", Network.cut),
    between_servers("cut_its_calls", Network.cut_calls),
    between_servers("cut_answers_to_it", Network.cut_answers),
]


def report(event, load):
    load.await_progress()
    waits = ", ".join(f"{kind} {seconds:.2f}" for kind, seconds in load.longest_waits().items())
    print(f"{event}: longest call in seconds: {waits}", flush=True)


def endure(cluster, faults, folder, token=None):
    faults = faults * ROUNDS
    if ROUNDS > 1:
        random.shuffle(faults)
    with Load([server.address for server in cluster.servers], token=token) as load:
        report("\nno fault", load)
        for fault in faults:
            victim = cluster.primary(random.randrange(CELLS))
            with load.witness(victim) as witness:
                fault(cluster, load, victim, witness)
                cluster.settle()
            report(f"{fault.__name__} ({victim.folder.name})", load)
    load.verify(cluster.service(), folder)


def test_processes_die_and_pause(tmp_path):
    with Cluster(tmp_path, *FLAGS) as cluster:
        endure(cluster, [kill, pause, restart, stop_etcd], tmp_path)


@pytest.mark.parametrize("replicas", [2, 3] if ROUNDS > 1 else [2])
def test_faults_overlap(tmp_path, replicas):
    faults = [kill_all_in_turn] + [kill_without_etcd, kill_at_random] * (ROUNDS > 1)
    faults += [kill_all_but_one] * (replicas > 2)
    with Cluster(tmp_path, *FLAGS, f"--replicas={replicas}") as cluster:
        endure(cluster, faults, tmp_path)


@isolated
def test_links_are_cut(tmp_path):
    with Cluster(tmp_path, *FLAGS, network=Network(tmp_path), token="t") as cluster:
        endure(cluster, LINK_FAULTS, tmp_path, token="t")


def test_three_servers_become_four_and_then_two(tmp_path):
    with Cluster(tmp_path, *FLAGS) as cluster:
        stays, *rest = cluster.servers
        # These stock clients never send a call again, and the Python clients outlive their servers.
        with Load([server.address for server in cluster.servers], stock=[stays.address]) as load:
            report("\nthree servers", load)
            for _ in range(ROUNDS):
                while len(rest) < 3:
                    rest.append(cluster.add())
                cluster.settle()
                assert {server for _, server in cluster.holders("primary")} == {stays, *rest}
                report("to four", load)
                while len(rest) > 1:
                    cluster.drain(rest[0])
                    rest.pop(0).stop()
                report("to two", load)
        assert len(cluster.holders("primary", "backup")) == 2 * CELLS
        load.verify(cluster.service(), tmp_path)
