"""Settings tables that refuse what they do not know, with messages for the person who typed them."""

import json
import tomllib
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Annotated, Any, TypeVar, get_args

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, ValidationError
from pydantic_core import ErrorDetails

from firmware_bridge.errors import Refusal, suggest

MAX_DESCRIPTION_MB = 64
Positive = Annotated[float, Field(gt=0)]
NonNegative = Annotated[float, Field(ge=0)]
Fraction = Annotated[float, Field(ge=0, lt=1)]
AnyCase = BeforeValidator(lambda value: value.strip().lower() if isinstance(value, str) else value)


class Table(BaseModel):
    """Immutable settings in which an unknown key or a non-finite number is an error."""

    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False, defer_build=True)


T = TypeVar("T", bound=BaseModel)


def validate(model: type[T], data: Any, source: object) -> T:
    """Build `model` from `data`, or refuse with each mistake and where in `source` it stands."""
    try:
        return model.model_validate(data)
    except ValidationError as error:
        # A misspelt key also shows up as a missing one, so the misspelling goes first.
        details = sorted(error.errors(), key=lambda detail: detail["type"] != "extra_forbidden")
        raise Refusal(f"{source}: " + "; ".join(_explain(model, data, d) for d in details[:5])) from None


def parse_assignments(assignments: Iterable[str]) -> dict[str, Any]:
    """Turn KEY=VALUE words into a mapping. A value is TOML where it can be, and text otherwise."""
    values = {}
    for assignment in assignments:
        key, equals, text = assignment.partition("=")
        if not equals:
            raise Refusal(f"'{assignment}' has no value: write KEY=VALUE")
        try:
            values[key.strip()] = tomllib.loads(f"value = {text}")["value"]
        except tomllib.TOMLDecodeError:
            values[key.strip()] = text.strip()
    return values


def read_limited(path: Path, limit_mb: int, kind: str) -> bytes:
    """Read a file that a user named, refusing one that is absent or past its stated limit."""
    try:
        if not path.is_file():
            raise Refusal(f"there is no {kind} at {path}: check the path")
        if path.stat().st_size > limit_mb * 2**20:
            raise Refusal(f"{path} is larger than the limit of {limit_mb} MB for a {kind}")
        return path.read_bytes()
    except OSError as error:
        raise Refusal(f"cannot read the {kind} {path}: {error.strerror}") from None


def check_format(found: object, known: int, source: object) -> None:
    if isinstance(found, int) and found > known:
        raise Refusal(f"{source} has format {found} and this kilotick reads up to {known}: upgrade kilotick")


def read_description(model: type[T], path: Path, known_format: int) -> T:
    """Read the JSON file that says what a run or a sweep is."""
    content = read_limited(path, MAX_DESCRIPTION_MB, "description")
    try:
        data = dict(json.loads(content))
    except (ValueError, TypeError) as error:
        raise Refusal(f"{path} is damaged: {error}") from None
    check_format(data.get("format"), known_format, path)
    return validate(model, data, path)


def _explain(model: type[BaseModel], data: Any, detail: ErrorDetails) -> str:
    location = detail["loc"]
    place = _place(data, location)
    if detail["type"] == "extra_forbidden":
        return f"unknown key {place}: {suggest(str(location[-1]), _keys_at(model, location[:-1]))}"
    if detail["type"] == "missing":
        return f"{place} is missing"
    if detail["type"] == "value_error":
        message = detail["msg"].removeprefix("Value error, ")
    else:
        message = f"{detail['msg'][0].lower()}{detail['msg'][1:]}, not {repr(detail['input'])[:40]}"
    return f"{place}: {message}" if place else message


def _place(data: Any, location: tuple[int | str, ...]) -> str:
    """Spell a location, calling list entries by their name where they have one."""
    place = ""
    for step in location:
        if isinstance(step, int):
            data = data[step] if isinstance(data, list) and step < len(data) else None
            place += f"[{data.get('name', step) if isinstance(data, Mapping) else step}]"
        else:
            data = data.get(step) if isinstance(data, Mapping) else None
            place += f".{step}"
    return place.lstrip(".")


def _keys_at(model: type[BaseModel], location: tuple[int | str, ...]) -> list[str]:
    for step in location:
        if isinstance(step, str):
            annotation = model.model_fields[step].annotation
            candidates = (annotation, *get_args(annotation))
            model = next(c for c in candidates if isinstance(c, type) and issubclass(c, BaseModel))
    return list(model.model_fields)
