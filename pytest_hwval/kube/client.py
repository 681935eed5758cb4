"""Requests to the API server, as plain JSON, with a time limit and errors that name a remedy."""

import json
import os
import time
from collections.abc import Callable, Iterator, Mapping
from functools import cached_property
from http import HTTPStatus
from pathlib import Path
from typing import Any, TypeVar
from urllib.parse import urlencode

from pytest_hwval.kube.route import IN_CLUSTER, KUBECONFIG, Route, RouteError

Json = dict[str, Any]
_Answer = TypeVar("_Answer")

REQUEST_SECONDS = 5.0
_PAGE_ITEMS = 250
_PAUSES = (0.1, 0.4)
"""Seconds before each further try of a request that may work next time."""
_REMEDIES: dict[int, str] = {
    HTTPStatus.UNAUTHORIZED: "Check the service account's token, or the user in KUBECONFIG.",
    HTTPStatus.FORBIDDEN: "Let the account patch nodes and create events, as deploy/rbac does.",
    HTTPStatus.NOT_FOUND: "Set NODE_NAME and POD_NAMESPACE from the downward API.",
    HTTPStatus.UNPROCESSABLE_ENTITY: "Correct the value that it names.",
}
UNREACHABLE_REMEDY = "Check the API server, and that no network policy or proxy is in the way."
TLS_REMEDY = "Check the server's address and the certificates in the kubeconfig."


class ClusterError(Exception):
    """The cluster could not be reached, or said no."""

    def __init__(self, problem: str, remedy: str, status: int = 0) -> None:
        super().__init__(f"{problem.rstrip('.')}. {remedy}".rstrip())
        self.problem, self.status = problem, status


class _TransientError(ClusterError):
    pass


def is_transient(status: int) -> bool:
    return status == HTTPStatus.TOO_MANY_REQUESTS or status >= HTTPStatus.INTERNAL_SERVER_ERROR


def refusal(asked: str, status: int, content: bytes, remedies: Mapping[int, str]) -> ClusterError:
    """For the answer of `asked`. The `remedies` are by status."""
    usual = UNREACHABLE_REMEDY if is_transient(status) else ""
    try:
        message = json.loads(content)["message"]
    except (ValueError, LookupError, TypeError):  # a proxy's page
        message, usual = content[:200].decode(errors="replace").strip(), UNREACHABLE_REMEDY
    kind = _TransientError if is_transient(status) else ClusterError
    return kind(f"{asked} answered {status}: {message}", remedies.get(status, usual), status)


def is_configured(environment: Mapping[str, str]) -> bool:
    return bool(environment.get(IN_CLUSTER) or environment.get(KUBECONFIG))


def for_operator(environment: Mapping[str, str]) -> dict[str, str]:
    """An operator's own machine, where kubectl works, counts as configured."""
    usual = Path(environment.get("HOME", "/"), ".kube/config")
    return {**({KUBECONFIG: str(usual)} if os.access(usual, os.R_OK) else {}), **environment}


def load_library() -> None:
    """Takes about a second, which a caller may want to spend beside other work."""
    import kubernetes  # noqa: F401


class Cluster:
    """One request at a time. The configuration is not read until the first."""

    def __init__(self, environment: Mapping[str, str], seconds: float | None = None) -> None:
        """`seconds` limits each request, for a caller that holds up no job by waiting."""
        self._environment, self._seconds = dict(environment), seconds

    def request(self, method: str, path: str, body: Json | None = None) -> Json:
        """Raises ClusterError. It may arrive twice, so it must be safe to repeat."""
        return self._request(method, path, body, lambda content: dict(json.loads(content)))

    def read(self, path: str) -> bytes:
        """What is not JSON, such as a log. Raises ClusterError."""
        return self._request("GET", path, None, bytes)

    def items(self, path: str, **query: str) -> Iterator[Json]:
        """A list, fetched a page at a time. Raises ClusterError."""
        while True:
            page = self.request("GET", f"{path}?{urlencode({**query, 'limit': _PAGE_ITEMS})}")
            yield from page["items"] or ()
            if not (token := page["metadata"].get("continue")):
                return
            query["continue"] = token

    def _request(
        self, method: str, path: str, body: Json | None, decode: Callable[[bytes], _Answer]
    ) -> _Answer:
        for pause in _PAUSES:
            try:
                return self._request_once(method, path, body, decode)
            except _TransientError:
                time.sleep(pause)
        return self._request_once(method, path, body, decode)

    def _request_once(
        self, method: str, path: str, body: Json | None, decode: Callable[[bytes], _Answer]
    ) -> _Answer:
        import urllib3

        route = self._route
        try:
            # The generated API classes would take another second to import.
            reply = route.pool.request(
                method,
                route.url + path,
                body=None if body is None else json.dumps(body),
                headers=route.headers("merge-patch+json" if method == "PATCH" else "json"),
                timeout=urllib3.Timeout(total=self._seconds or REQUEST_SECONDS),
                retries=False,
            )
            if reply.status < HTTPStatus.MULTIPLE_CHOICES:
                return decode(reply.data)
        except (urllib3.exceptions.HTTPError, OSError, ValueError) as error:
            hung = isinstance(error, urllib3.exceptions.ReadTimeoutError)
            is_tls = isinstance(error, urllib3.exceptions.SSLError)
            raise (ClusterError if hung else _TransientError)(
                f"no answer from {route.url}: {error}", TLS_REMEDY if is_tls else UNREACHABLE_REMEDY
            ) from None
        raise refusal("the API server", reply.status, reply.data, _REMEDIES)

    @cached_property
    def _route(self) -> Route:
        if not is_configured(self._environment):
            raise ClusterError("no cluster is configured", "Run in a pod, or set KUBECONFIG.")
        try:
            return Route(self._environment)
        except RouteError as error:
            remedy = "Mount the service account's token, or correct KUBECONFIG."
            raise ClusterError(str(error), remedy) from None
