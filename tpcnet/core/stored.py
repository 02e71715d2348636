"""Reading the JSON in which a stored file describes itself. Anyone may have edited it."""

import dataclasses
import json
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, TypeVar

import msgspec

from tpcnet.errors import ModelError

Record = TypeVar("Record")


def as_record(kind: type[Record], fields: object) -> Record:
    """JSON values as the dataclass `kind`. Raises `ValueError` unless each fits its annotation."""
    record = msgspec.convert(fields, kind)
    _refuse_unknown(record, fields)
    return record


def read_description(path: Path, text: str | bytes, supported: int) -> dict[str, Any]:
    """The fields beside the format's version. Call it within `explaining_damage`."""
    fields = msgspec.convert(json.loads(text), dict[str, Any])
    check_format(path, fields.pop("format_version", None), supported)
    return fields


def check_format(path: Path, found: object, supported: int) -> None:
    if type(found) is not int or found < 1:
        raise ValueError("format_version must be a whole number from 1 up")
    if found > supported:
        raise ModelError(
            f"{path} has format version {found}, and this tpcnet reads up to {supported}; "
            "upgrade tpcnet"
        )


@contextmanager
def explaining_damage(problem: str, remedy: str) -> Iterator[None]:
    """Turns the `ValueError` of a bad description into an error for the user."""
    try:
        yield
    except (ValueError, RecursionError) as error:  # the second is from JSON nested too deeply
        raise ModelError(f"{problem} ({str(error)[:200]}); {remedy}") from error


def _refuse_unknown(record: Any, fields: Any) -> None:
    """msgspec passes over them, so a misspelt field would silently take its default."""
    if not dataclasses.is_dataclass(record):
        return
    known = {field.name for field in dataclasses.fields(record)}
    for name, value in fields.items():
        if name not in known:
            raise ValueError(f"unknown field {name!r}")
        _refuse_unknown(getattr(record, name), value)
