"""Where in a cluster this process runs, as the downward API tells it."""

import platform
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Self

MANUAL, PRE_START = "MANUAL", "PRE_START_JOB_CHECK"


@dataclass(frozen=True)
class Pod:
    namespace: str
    name: str
    uid: str = ""

    def __str__(self) -> str:
        return f"{self.namespace}/{self.name}"


@dataclass(frozen=True)
class Place:
    node: str
    pod: Pod | None = None
    trigger: str = MANUAL

    @classmethod
    def of(cls, environment: Mapping[str, str], default_trigger: str = MANUAL) -> Self:
        node, namespace, name, uid, trigger = (
            environment.get(variable, "").strip()
            for variable in ("NODE_NAME", "POD_NAMESPACE", "POD_NAME", "POD_UID", "TEST_TRIGGER")
        )
        pod = Pod(namespace, name, uid) if namespace and name else None
        return cls(node or platform.node(), pod, trigger.upper() or default_trigger)
