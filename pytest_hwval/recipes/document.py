"""Read a YAML file into a model, with errors that name the file, the line and the cause."""

import difflib
import re
from collections.abc import Collection
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, TypeVar

import yaml
from pydantic import (
    BaseModel,
    BeforeValidator,
    ConfigDict,
    PlainSerializer,
    ValidationError,
    model_validator,
)
from pydantic_core import PydanticCustomError

from pytest_hwval.recipes import quantities
from pytest_hwval.results.outcome import InputError

if TYPE_CHECKING:
    from pydantic_core import ErrorDetails

MOST_BYTES = 1 << 20
MOST_VALUES = 200_000
"""Counted after aliases are expanded."""
MOST_DEPTH = 20

Seconds = Annotated[float, BeforeValidator(quantities.seconds)]
Share = Annotated[float, BeforeValidator(quantities.share)]
Size = Annotated[int, BeforeValidator(quantities.size), PlainSerializer(quantities.size_text)]
_Place = tuple[str | int, ...]
_ODD_SPACE = re.compile(r"(?<![^\r\n])([ \t]+(?=[^\s#]))|[\t\xa0]")
"""Tabs and the no-break spaces of web pages. The group is indentation, where a tab is ambiguous."""
_ADVICE = {
    "while scanning an alias": "put a value that begins with * in quotes",
    "found undefined alias": "put a value that begins with * in quotes",
    "found character '\\t'": "indent with spaces",
}
"""By the words of YAML's own complaint."""


def unknown(what: str, word: str, known: Collection[str]) -> str:
    """The message for a word that is not one of `known`."""
    close = difflib.get_close_matches(word.lower(), known, n=1)
    advice = f"did you mean {close[0]!r}?" if close else f"choose from {', '.join(known)}"
    return f"unknown {what} {word!r}; {advice}"


def one_of(what: str, value: object, known: Collection[str]) -> str:
    word = str(value).strip()
    if word.lower() not in known:
        raise ValueError(unknown(what, word, known))
    return word.lower()


def words(value: object) -> list[str]:
    """Those of a list, or of one text with commas or spaces between them."""
    items = value if isinstance(value, list | tuple) else [value]
    return [word for item in items for word in re.findall(r"[^,\s]+", str(item))]


def error_at(place: _Place, message: str) -> PydanticCustomError:
    """For a model's validator, to give the line of one of the model's parts and not its first."""
    return PydanticCustomError("placed", "{message}", {"place": place, "message": message})


class Section(BaseModel):
    model_config = ConfigDict(frozen=True, allow_inf_nan=False, defer_build=True)

    @model_validator(mode="before")
    @classmethod
    def _refuse_unknown_keys(cls, data: Any) -> Any:
        for key in data if isinstance(data, dict) else ():
            if key not in cls.model_fields:
                raise error_at((key,), unknown("key", key, cls.model_fields))
        return data


class Versioned(Section):
    """The top of a file."""

    version: Annotated[str, BeforeValidator(lambda v: one_of("format version", v, ["1"]))] = "1"


Model = TypeVar("Model", bound=Section)


def read(path: Path, most_bytes: int = MOST_BYTES) -> bytes:
    """A file that the user has named. Raises InputError."""
    try:
        with path.open("rb") as file:
            content = file.read(most_bytes + 1)
    except OSError as error:
        raise InputError(f"{path}: {error.strerror}") from None
    if len(content) > most_bytes:
        raise InputError(f"{path}: larger than the limit of {most_bytes >> 20} MiB")
    return content


def load(path: Path, model: type[Model]) -> Model:
    return parse(read(path), str(path), model)


def parse(content: bytes, name: str, model: type[Model]) -> Model:
    try:
        reader = _Reader(content)
        root = reader.root()
        if root is None:
            raise InputError(f"{name}: the file is empty")
        return model.model_validate(reader.plain(root, ()))
    except yaml.MarkedYAMLError as error:
        line = error.problem_mark.line + 1 if error.problem_mark else 1
        cause = ", ".join(filter(None, (error.context, error.problem)))
        advice = "".join(f"; {text}" for sign, text in _ADVICE.items() if sign in cause)
        raise InputError(f"{name}:{line}: {cause}{advice}") from None
    except yaml.YAMLError as error:
        raise InputError(f"{name}: not UTF-8 text: {' '.join(str(error).split())}") from None
    except ValidationError as error:
        lines = [_explain(name, reader.lines, details) for details in error.errors()[:10]]
        raise InputError("\n".join(lines)) from None


def _explain(name: str, lines: dict[_Place, int], details: "ErrorDetails") -> str:
    place = at = details["loc"]
    if details["type"] == "placed":
        at = (*place, *details["ctx"]["place"])
    while at not in lines:
        at = at[:-1]
    message = details["msg"].removeprefix("Value error, ")
    if details["type"] == "model_type":
        message = "expected `key: value` lines"
    elif details["type"].endswith("_parsing"):
        message = f"{details['input']!r}: {message}"
    path = "".join(f"[{step}]" if isinstance(step, int) else f".{step}" for step in place)
    return ": ".join(filter(None, (f"{name}:{lines[at]}", path.lstrip("."), message)))


class _Reader(yaml.SafeLoader):
    """Leaves scalars as text for the models, so that YAML cannot turn ``1:30`` into 90."""

    def __init__(self, content: bytes) -> None:
        super().__init__(content)
        self.buffer = _ODD_SPACE.sub(lambda found: found[1] or " ", self.buffer)
        self.lines: dict[_Place, int] = {}
        self._depth = 0
        self._values = 0

    def root(self) -> yaml.Node | None:
        """A ``---`` with nothing after it, as at the end of a manifest, begins no document."""
        nodes = (node for node in iter(self.get_node, None) if node.value != "")
        first = next(nodes, None) if self.check_node() else None
        if second := next(nodes, None):
            problem = "a second document begins here; a file may hold only one"
            raise yaml.MarkedYAMLError(problem=problem, problem_mark=second.start_mark)
        return first

    def compose_node(self, parent: Any, index: Any) -> Any:
        self._depth += 1
        self._count(self._depth, self.get_mark())
        node = super().compose_node(parent, index)
        self._depth -= 1
        return node

    def plain(self, node: yaml.Node, place: _Place, depth: int = 0) -> object:
        self._count(depth, node.start_mark)
        self.lines.setdefault(place, node.start_mark.line + 1)
        if isinstance(node, yaml.SequenceNode):
            return [self.plain(item, (*place, at), depth + 1) for at, item in enumerate(node.value)]
        if isinstance(node, yaml.MappingNode):
            return self._mapping(node, place, depth + 1)
        return None if node.tag.endswith(":null") else node.value.strip()

    def _mapping(self, node: yaml.MappingNode, place: _Place, depth: int) -> dict[str, object]:
        own: dict[str, object] = {}
        merged: dict[str, object] = {}
        for key_node, value in node.value:
            key = str(key_node.value).strip().lower().replace("-", "_").replace(" ", "_")
            if not isinstance(key_node, yaml.ScalarNode) or key in own:
                problem = (
                    f"the key {key!r} is given twice" if key in own else "a key must be a word"
                )
                raise yaml.MarkedYAMLError(problem=problem, problem_mark=key_node.start_mark)
            sources = value.value if isinstance(value, yaml.SequenceNode) else [value]
            if key == "<<" and all(isinstance(each, yaml.MappingNode) for each in sources):
                for source in reversed(sources):  # the first of a list has its way
                    self._count(depth, source.start_mark)
                    merged |= self._mapping(source, place, depth + 1)
            else:
                self.lines[*place, key] = key_node.start_mark.line + 1
                own[key] = self.plain(value, (*place, key), depth)
        return merged | own

    def _count(self, depth: int, mark: Any) -> None:
        self._values += 1
        if depth > MOST_DEPTH or self._values > MOST_VALUES:
            problem = f"more than {MOST_DEPTH} levels or {MOST_VALUES} values"
            raise yaml.MarkedYAMLError(problem=problem, problem_mark=mark)
