"""Kubernetes's own API server and controllers, for an `isolated` test."""

import json
import ssl
import urllib.error
import urllib.request
from pathlib import Path

from clusters import Etcd
from namespaces import HUB, run
from servers import Process, wait_until

CHART = Path(__file__).parents[2] / "deploy/helm"
NAMESPACE = "test"
_URL = f"https://{HUB}:6443"
_GROUPS = {
    "endpointslices": "apis/discovery.k8s.io/v1",
    "poddisruptionbudgets": "apis/policy/v1",
    "statefulsets": "apis/apps/v1",
}


class ControlPlane:
    """It has one namespace, which admits only pods that meet the "restricted" standard."""

    def __init__(self, folder):
        self._folder = folder
        self._etcd = Etcd(folder / "etcd")
        run("openssl", "ecparam", "-genkey", "-name", "prime256v1", "-out", folder / "signing.key")
        (folder / "users.csv").write_text("token,admin,admin,system:masters\n")
        command = [
            *["kube-apiserver", f"--etcd-servers=http://{self._etcd.address}"],
            *[f"--advertise-address={HUB}", f"--cert-dir={folder}"],
            f"--token-auth-file={folder}/users.csv",
            f"--service-account-issuer={_URL}",
            f"--service-account-key-file={folder}/signing.key",
            f"--service-account-signing-key-file={folder}/signing.key",
            "--service-cluster-ip-range=198.51.100.0/24",
        ]
        self._server = Process(folder / "apiserver", command)
        self._server.await_log("Serving securely")
        self._tls = ssl.create_default_context(cafile=folder / "apiserver.crt")
        self._tls.verify_flags &= ~ssl.VERIFY_X509_STRICT
        wait_until(lambda: self._send("GET", "readyz")[0] == 200, self._server.log)

        cluster = {"server": _URL, "certificate-authority": f"{folder}/apiserver.crt"}
        context = {"cluster": "c", "user": "u", "namespace": NAMESPACE}
        config = {
            "clusters": [{"name": "c", "cluster": cluster}],
            "users": [{"name": "u", "user": {"token": "token"}}],
            "contexts": [{"name": "c", "context": context}],
            "current-context": "c",
        }
        (folder / "config").write_text(json.dumps(config))
        self._flag = f"--kubeconfig={folder}/config"
        command = [
            *["kube-controller-manager", self._flag, "--leader-elect=false", "--secure-port=0"],
            "--controllers=statefulset,job,disruption,serviceaccount,endpointslice",
        ]
        self._controllers = Process(folder / "controllers", command)
        labels = {"pod-security.kubernetes.io/enforce": "restricted"}
        self._send("POST", "api/v1/namespaces", {"metadata": {"name": NAMESPACE, "labels": labels}})
        self._send("POST", "api/v1/nodes", {"metadata": {"name": "node"}})
        wait_until(lambda: self.list("serviceaccounts"), self._controllers.log)

    def _send(self, method, path, body=None):
        kind = "merge-patch+json" if method == "PATCH" else "json"
        headers = {"Authorization": "Bearer token", "Content-Type": f"application/{kind}"}
        data = None if body is None else json.dumps(body).encode()
        request = urllib.request.Request(f"{_URL}/{path}", data, headers, method=method)
        direct = urllib.request.ProxyHandler({}), urllib.request.HTTPSHandler(context=self._tls)
        try:
            with urllib.request.build_opener(*direct).open(request, timeout=60) as reply:
                return reply.status, reply.read()
        except urllib.error.HTTPError as error:
            return error.code, error.read()

    def call(self, method, path, body=None, expect=(200, 201)):
        """`path` is within the namespace, as in "pods/NAME/status"."""
        group = _GROUPS.get(path.partition("/")[0], "api/v1")
        status, reply = self._send(method, f"{group}/namespaces/{NAMESPACE}/{path}", body)
        assert status in expect, reply
        return json.loads(reply)

    def list(self, kind):
        return {each["metadata"]["name"]: each for each in self.call("GET", kind)["items"]}

    def endpoints(self):
        """The ready ones, as (service, pod, IP address)."""
        return {
            (each["metadata"]["labels"]["kubernetes.io/service-name"], end["targetRef"]["name"], ip)
            for each in self.list("endpointslices").values()
            for end in each["endpoints"] or []
            for ip in end["addresses"]
            if end["conditions"]["ready"]
        }

    def deploy(self, release, values):
        helm = ["helm", self._flag, "upgrade", "--install", release, CHART, "--values=-"]
        run(*helm, input=json.dumps(values))
