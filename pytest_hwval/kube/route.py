"""Where the API server is, whom to trust there, and with what credentials: as kubectl sees it."""

import ipaddress
import ssl
import time
from collections.abc import Mapping
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

IN_CLUSTER, KUBECONFIG = "KUBERNETES_SERVICE_HOST", "KUBECONFIG"
_NO_SERVER = ("", "http://localhost")
"""What the library falls back on, by release."""
_TOKEN_SECONDS = 10


class RouteError(Exception):
    """The configuration leads nowhere."""


def is_loopback(url: str) -> bool:
    host = urlsplit(url).hostname or ""
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"


def trusting(authority: str | Path | None) -> ssl.SSLContext:
    """As kubectl: the authority need not be a root, nor have every extension of RFC 5280."""
    trust = ssl.create_default_context(cafile=authority)
    trust.verify_flags = ssl.VERIFY_X509_TRUSTED_FIRST | ssl.VERIFY_X509_PARTIAL_CHAIN
    trust.hostname_checks_common_name = False
    return trust


class Route:
    """In-cluster configuration, else ``KUBECONFIG``. Raises RouteError."""

    def __init__(self, environment: Mapping[str, str]) -> None:
        from kubernetes.client.rest import RESTClientObject

        try:
            self._settings = settings = _settings(environment)
            self.trust = trusting(settings.ssl_ca_cert)
            if settings.cert_file:
                self.trust.load_cert_chain(settings.cert_file, settings.key_file)
            self.pool: Any = RESTClientObject(settings).pool_manager
        except Exception as error:  # the library passes on whatever a bad file makes it raise
            cause = " ".join(str(error).split())
            raise RouteError(f"the cluster's configuration cannot be read: {cause}") from None
        if settings.host in _NO_SERVER:
            raise RouteError("the cluster of the current context has no server")
        if not settings.verify_ssl:  # the file's own insecure-skip-tls-verify
            self.trust.check_hostname, self.trust.verify_mode = False, ssl.CERT_NONE
        self.pool.connection_pool_kw["ssl_context"] = self.trust
        self.url: str = settings.host.rstrip("/")
        self.server_name: str | None = settings.tls_server_name
        self.proxy = str(self.pool.proxy) if self.pool.proxy else None
        self._credentials: dict[str, str] = {}
        self._renew_at = 0.0

    def headers(self, kind: str, accept: str = "application/json") -> dict[str, str]:
        """For a request whose body is of this `kind`."""
        if time.monotonic() >= self._renew_at:
            given = self._settings.auth_settings().values()
            self._credentials = {each["key"]: each["value"] for each in given}
            self._renew_at = time.monotonic() + _TOKEN_SECONDS
        return {"Content-Type": f"application/{kind}", "Accept": accept, **self._credentials}


def _settings(environment: Mapping[str, str]) -> Any:
    from urllib.request import getproxies

    from kubernetes.client.configuration import Configuration

    settings = Configuration()
    _load(environment, settings)
    if is_loopback(settings.host) and settings.proxy in getproxies().values():
        settings.proxy = None  # only the file's own proxy-url is meant for such a server
    return settings


def _load(environment: Mapping[str, str], settings: Any) -> None:
    import kubernetes

    config: Any = kubernetes.config
    kubeconfig = environment.get(KUBECONFIG)
    if environment.get(IN_CLUSTER):
        pod = config.incluster_config
        files = (pod.SERVICE_TOKEN_FILENAME, pod.SERVICE_CERT_FILENAME)
        try:
            pod.InClusterConfigLoader(*files, environ=environment).load_and_set(settings)
            return
        except config.ConfigException:
            if not kubeconfig:
                raise
    config.load_kube_config(kubeconfig, client_configuration=settings, persist_config=False)
