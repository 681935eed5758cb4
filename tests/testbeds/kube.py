"""A real etcd and kube-apiserver on loopback. There is no kubelet, so no pod ever runs.

``python -m tests.testbeds.kube COMMAND...`` runs a command beside one; see `main`.
"""

import json
import os
import secrets
import socket
import ssl
import subprocess
import sys
import tempfile
import urllib.request
from contextlib import ExitStack, contextmanager
from functools import partial
from pathlib import Path

import pytest

from pytest_hwval.execution.child import die_with_parent
from tests.support import needs
from tests.support.runs import PATIENCE, wait_until

DEPLOY = Path(__file__).parents[2] / "deploy"
ACCOUNT = "hwval"
"""Of deploy/rbac, which has AMD's rights and no others."""


class ControlPlane:
    def __init__(self, folder, port):
        self.folder, self.port = folder, port
        self.url = f"https://127.0.0.1:{port}"
        self.certificate = folder / "certs/apiserver.crt"
        self.admin_token = secrets.token_hex(24)
        self.admin_config = self.kubeconfig("admin", self.admin_token)
        self.token = self.config = None

    def kubeconfig(self, name, token, url=None):
        cluster = {"server": url or self.url, "certificate-authority": str(self.certificate)}
        document = {
            "apiVersion": "v1",
            "kind": "Config",
            "current-context": "test",
            "clusters": [{"name": "test", "cluster": cluster}],
            "users": [{"name": "test", "user": {"token": token}}],
            "contexts": [{"name": "test", "context": {"cluster": "test", "user": "test"}}],
        }
        path = self.folder / f"{name}.kubeconfig"
        path.write_text(json.dumps(document))
        return path

    def open(self, method, path, body=None):
        """As the administrator, and without the client that is under test."""
        kind = "merge-patch+json" if method == "PATCH" else "json"
        request = urllib.request.Request(
            self.url + path,
            None if body is None else json.dumps(body).encode(),
            {"Authorization": f"Bearer {self.admin_token}", "Content-Type": f"application/{kind}"},
            method=method,
        )
        trust = ssl.create_default_context(cafile=self.certificate)
        handlers = urllib.request.ProxyHandler({}), urllib.request.HTTPSHandler(context=trust)
        return urllib.request.build_opener(*handlers).open(request, timeout=PATIENCE)

    def call(self, method, path, body=None):
        with self.open(method, path, body) as reply:
            return json.load(reply)

    def kubectl(self, *arguments):
        own = [f"--kubeconfig={self.admin_config}", f"--cache-dir={self.folder}/cache"]
        command = [needs.program("kubectl"), *own, *map(str, arguments)]
        done = subprocess.run(command, capture_output=True, text=True, timeout=PATIENCE)
        assert done.returncode == 0, done.stderr
        return done.stdout

    def token_of(self, account):
        path = f"/api/v1/namespaces/default/serviceaccounts/{account}/token"
        return self.call("POST", path, {"spec": {"expirationSeconds": 86400}})["status"]["token"]

    def allows(self, account, verb, resource):
        spec = {
            "user": f"system:serviceaccount:default:{account}",
            "resourceAttributes": {"verb": verb, "resource": resource},
        }
        path = "/apis/authorization.k8s.io/v1/subjectaccessreviews"
        return self.call("POST", path, {"spec": spec})["status"]["allowed"]

    def is_ready(self):
        try:
            self.open("GET", "/readyz").close()
            return self.call("GET", "/api/v1/namespaces/default")
        except OSError:
            return False


class _ServerExitedError(Exception):
    pass


@contextmanager
def running(folder):
    for attempt in range(3):  # another process can take a port between our choice and its use
        with ExitStack() as servers:
            try:
                plane = _start(folder / str(attempt), servers)
            except _ServerExitedError as error:
                failure = error
                continue
            yield plane
            return
    raise failure


def _start(folder, servers):
    folder.mkdir(mode=0o700)
    with ExitStack() as held:
        sockets = [held.enter_context(socket.create_server(("127.0.0.1", 0))) for _ in range(3)]
        client, peer, port = (each.getsockname()[1] for each in sockets)
    plane, key = ControlPlane(folder, port), folder / "accounts.key"
    make_key = ["ecparam", "-name", "prime256v1", "-genkey", "-noout", "-out", key]
    subprocess.run([needs.program("openssl"), *make_key], check=True)
    (folder / "tokens.csv").write_text(f"{plane.admin_token},admin,admin,system:masters\n")
    client_url, peer_url = f"http://127.0.0.1:{client}", f"http://127.0.0.1:{peer}"
    flags = {
        "etcd": {
            "data-dir": folder / "etcd",
            "listen-client-urls": client_url,
            "advertise-client-urls": client_url,
            "listen-peer-urls": peer_url,
            "initial-advertise-peer-urls": peer_url,
            "initial-cluster": f"default={peer_url}",
        },
        "kube-apiserver": {
            "etcd-servers": client_url,
            "bind-address": "127.0.0.1",
            "advertise-address": "127.0.0.1",
            "secure-port": port,
            "endpoint-reconciler-type": "none",
            "cert-dir": folder / "certs",
            "authorization-mode": "RBAC",
            "token-auth-file": folder / "tokens.csv",
            "service-account-issuer": "https://kubernetes.default.svc",
            "service-account-key-file": key,
            "service-account-signing-key-file": key,
            "service-cluster-ip-range": "10.96.0.0/16",
        },
    }
    processes = {name: _serve(name, flags[name], folder, servers) for name in flags}

    def is_ready():
        for name, process in processes.items():
            if process.poll() is not None:
                raise _ServerExitedError((folder / f"{name}.log").read_text()[-2000:])
        return plane.is_ready()

    wait_until(is_ready)
    plane.kubectl("apply", "-k", DEPLOY / "rbac")
    wait_until(lambda: plane.allows(ACCOUNT, "patch", "nodes"))
    plane.token = plane.token_of(ACCOUNT)
    plane.config = plane.kubeconfig(ACCOUNT, plane.token)
    return plane


def _serve(name, flags, folder, servers):
    with (folder / f"{name}.log").open("wb") as log:
        process = subprocess.Popen(
            [needs.program(name), *(f"--{flag}={value}" for flag, value in flags.items())],
            env={},
            stdin=subprocess.DEVNULL,
            stdout=log,
            stderr=log,
            preexec_fn=partial(die_with_parent, os.getpid()),
        )
    servers.callback(process.wait)
    servers.callback(process.kill)
    return process


class KubeNode:
    """A node of one test's own, and what a watcher sees of it."""

    def __init__(self, plane, name=None):
        self.plane, self.name = plane, name or f"node-{secrets.token_hex(4)}"
        self._path = f"/api/v1/nodes/{self.name}"
        plane.call("POST", "/api/v1/nodes", {"metadata": {"name": self.name}})
        self._born = self.patch({"spec": {"taints": None}})["metadata"]["resourceVersion"]

    def environment(self, pod="pod"):
        """What AMD's pod gives its container, with KUBECONFIG for the mounted token."""
        return {
            "KUBECONFIG": str(self.plane.config),
            "NODE_NAME": self.name,
            "POD_NAME": pod,
            "POD_NAMESPACE": "default",
        }

    def get(self):
        return self.plane.call("GET", self._path)

    def patch(self, patch):
        return self.plane.call("PATCH", self._path, patch)

    @property
    def labels(self):
        return self.get()["metadata"].get("labels", {})

    @property
    def annotations(self):
        return self.get()["metadata"].get("annotations", {})

    @property
    def taints(self):
        return [taint["key"] for taint in self.get()["spec"].get("taints", [])]

    @property
    def faults(self):
        return json.loads(self.annotations.get("hwval/faults", '{"faults": []}'))["faults"]

    def label_history(self):
        """Each set of labels that a watch has shown since the node was made."""
        end = self.patch({"spec": {"providerID": "watched"}})["metadata"]["resourceVersion"]
        query = f"watch=1&resourceVersion={self._born}&fieldSelector=metadata.name={self.name}"
        history = [{}]
        with self.plane.open("GET", f"/api/v1/nodes?{query}") as changes:
            for line in changes:
                metadata = json.loads(line)["object"]["metadata"]
                if metadata.get("labels", {}) != history[-1]:
                    history.append(metadata.get("labels", {}))
                if metadata["resourceVersion"] == end:
                    return history[1:]
        raise AssertionError("the watch ended early")

    def events(self, kind):
        """Those from this node about a Pod, or about the Node, oldest first."""
        path = f"/api/v1/events?fieldSelector=involvedObject.kind={kind}"
        events = self.plane.call("GET", path)["items"]
        own = [event for event in events if event["source"].get("host") == self.name]
        return sorted(own, key=lambda event: int(event["metadata"]["resourceVersion"]))

    def reasons(self, kind):
        return [event["reason"] for event in self.events(kind)]


@pytest.fixture(scope="session")
def control_plane(tmp_path_factory):
    with running(tmp_path_factory.mktemp("control-plane")) as plane:
        yield plane


@pytest.fixture
def kube_node(control_plane):
    return KubeNode(control_plane)


def main(command):
    """The command gets a node, the administrator's KUBECONFIG, and the account's secrets."""
    with tempfile.TemporaryDirectory() as folder, running(Path(folder)) as plane:
        secret = Path(folder, "serviceaccount")
        secret.mkdir()
        (secret / "token").write_text(plane.token)
        (secret / "ca.crt").write_bytes(plane.certificate.read_bytes())
        variables = {
            "KUBECONFIG": str(plane.admin_config),
            "TESTBED_NODE": KubeNode(plane).name,
            "TESTBED_PORT": str(plane.port),
            "TESTBED_SECRETS": str(secret),
        }
        return subprocess.run(command, env=os.environ | variables).returncode


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
