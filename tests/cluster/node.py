"""Stands in for a scheduler, a kubelet and DNS. A pod is a process in a network namespace.

Its command, environment, files, probes and stop sequence all come from the API server's Pod.
"""

import base64
import os
import re
import subprocess
import threading
import time
from concurrent.futures import ThreadPoolExecutor

from control_plane import NAMESPACE
from load import Worker
from namespaces import run
from servers import BUILD, Process, wait_until


def decoded(secret):
    return {key: base64.b64decode(value).decode() for key, value in secret["data"].items()}


class Pod:
    def __init__(self, plane, network, folder, pod):
        self._plane, self._spec, self.name = plane, pod["spec"], pod["metadata"]["name"]
        (self._container,) = self._spec["containers"]
        self._folder = folder
        address, self._prefix = network.host()
        self.ip = address.partition(":")[0]
        self.dns_name = f"{self.name}.{self._spec.get('subdomain')}.{NAMESPACE}.svc.cluster.local"
        self.deleted = threading.Event()
        self._mounts = {
            mount["mountPath"]: self._make_volume(mount["name"])
            for mount in self._container.get("volumeMounts", [])
        }
        self._env = {"PATH": f"{BUILD}/bin:{os.environ['PATH']}"}
        for source in self._container["envFrom"]:
            self._env |= decoded(plane.call("GET", f"secrets/{source['secretRef']['name']}"))
        for variable in self._container.get("env", []):
            if "valueFrom" in variable:
                part, key = variable["valueFrom"]["fieldRef"]["fieldPath"].split(".")
                self._env[variable["name"]] = pod[part][key]
            else:
                self._env[variable["name"]] = self._expand(variable["value"])

    def _make_volume(self, name):
        volume = next(each for each in self._spec["volumes"] if each["name"] == name)
        if claim := volume.get("persistentVolumeClaim"):
            folder = self._folder / "claims" / claim["claimName"]
            (folder / "lost+found").mkdir(parents=True, exist_ok=True)
            return folder
        if secret := volume.get("secret"):
            files = decoded(self._plane.call("GET", f"secrets/{secret['secretName']}"))
        else:
            files = self._plane.call("GET", f"configmaps/{volume['configMap']['name']}")["data"]
        folder = self._folder / self.name / name
        folder.mkdir(parents=True, exist_ok=True)
        for file, text in files.items():
            (folder / file).write_text(text)
        return folder

    def _expand(self, text):
        return re.sub(r"\$\((\w+)\)", lambda found: self._env[found[1]], text)

    def _inside(self, command):
        """Every path that a flag names must be in one of the pod's volumes."""

        def on_host(found):
            (mount,) = (m for m in self._mounts if f"{found[0]}/".startswith(f"{m}/"))
            return f"{self._mounts[mount]}{found[0].removeprefix(mount)}"

        return [*self._prefix, *(re.sub(r"(?<==)/\S+", on_host, word) for word in command)]

    def _execute(self, action):
        command = self._inside(action["exec"]["command"])
        with (self._folder / self.name / "probes").open("a") as log:
            return subprocess.run(command, env=self._env, stdout=log, stderr=log, check=False)

    def passes(self, probe):
        return self._execute(self._container[f"{probe}Probe"]).returncode == 0

    def _report(self, phase, ready=False):
        conditions = [{"type": "Ready", "status": str(ready)}]
        status = {"phase": phase, "podIP": self.ip, "conditions": conditions}
        self._plane.call("PATCH", f"pods/{self.name}/status", {"status": status})

    def live(self):
        """From its start until it is deleted, or has done its job."""
        command = map(self._expand, self._container["command"] + self._container.get("args", []))
        self.program = Process(self._folder / self.name, self._inside(command), self._env)
        process, ready = self.program.process, False
        self._report("Running")
        while not self.deleted.wait(0.5):
            if process.poll() is not None:
                assert self._spec["restartPolicy"] == "Never", self.program.log()
                return self._report("Failed" if process.returncode else "Succeeded")
            if not ready and "startupProbe" in self._container and self.passes("startup"):
                assert self.passes("liveness")
                self._report("Running", ready := self.passes("readiness"))
        deadline = time.monotonic() + self._spec["terminationGracePeriodSeconds"]
        if "lifecycle" in self._container:
            self._execute(self._container["lifecycle"]["preStop"]).check_returncode()
        process.terminate()
        assert process.wait(deadline - time.monotonic()) == 0, self.program.log()
        self._plane.call("DELETE", f"pods/{self.name}", {"gracePeriodSeconds": 0})


class Node(Worker):
    """Runs all pods that ask for no GPU. Each start of one has a new IP address."""

    def __init__(self, plane, network, folder):
        self._plane, self._network, self._folder = plane, network, folder
        self._lives = {}  # By uid.
        self._threads = ThreadPoolExecutor(32)
        self.pods = {}  # The latest of each name.
        for file in "hosts", "resolv.conf":
            (folder / file).touch()
            run("mount", "--bind", folder / file, f"/etc/{file}")
        super().__init__("node", self._tend, rest=0.3)

    def _tend(self):
        for name, listed in self._plane.list("pods").items():
            uid, resources = listed["metadata"]["uid"], listed["spec"]["containers"][0]["resources"]
            if "nvidia.com/gpu" in resources["limits"]:
                continue
            if uid not in self._lives:
                binding = {"metadata": {"name": name}, "target": {"name": "node"}}
                self._plane.call("POST", f"pods/{name}/binding", binding)
                pod = self.pods[name] = Pod(self._plane, self._network, self._folder, listed)
                self._lives[uid] = pod, self._threads.submit(pod.live)
            if "deletionTimestamp" in listed["metadata"]:
                self._lives[uid][0].deleted.set()
        for _, life in self._lives.values():
            if life.done():
                life.result()
        names = "".join(
            f"{ip} {pod}.{service}.{NAMESPACE}.svc.cluster.local\n"
            for service, pod, ip in sorted(self._plane.endpoints())
        )
        with (self._folder / "hosts").open("r+") as hosts:
            hosts.write(names.ljust(4000))  # At once and in place, since pods read it meanwhile.

    def await_rollout(self, name):
        def rolled_out():
            self.await_round(time.monotonic())
            group = self._plane.call("GET", f"statefulsets/{name}")
            status, counts = group["status"], ["replicas", "readyReplicas", "updatedReplicas"]
            current = status.get("observedGeneration") == group["metadata"]["generation"]
            return current and all(status.get(n) == group["spec"]["replicas"] for n in counts)

        wait_until(rolled_out, lambda: f"logs in {self._folder}", seconds=120)

    def __exit__(self, *error):
        try:
            super().__exit__(*error)
        finally:
            for pod, _ in self._lives.values():
                pod.program.kill()
