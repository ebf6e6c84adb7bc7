"""Checks on what a saved file holds. Each names the field that is wrong."""

import dataclasses
import reprlib
from typing import Any, TypeVar

_T = TypeVar("_T")
_KINDS = {str: "text", bool: "true or false", list: "a list", dict: "an object"}


def expect(kind: type[_T], name: str, value: object) -> _T:
    if not isinstance(value, kind):
        raise ValueError(f"{name!r} has {reprlib.repr(value)}, which is not {_KINDS[kind]}")
    return value


def expect_figures(name: str, values: object, least: float = 0) -> list[float]:
    figures = expect(list, name, values)
    for each in figures:
        if not isinstance(each, int | float) or not (each >= least and abs(each) < 1e30):
            raise ValueError(f"{name!r} has {reprlib.repr(each)}, which is not a measured figure")
    return figures


def from_fields(record: Any, name: str, entry: object) -> Any:
    """Makes that dataclass from one entry of the list called `name`."""
    given = expect(dict, name, entry)
    known = {field.name: field for field in dataclasses.fields(record)}
    for unknown in given.keys() - known.keys():
        raise ValueError(f"{name!r} has the unknown field {unknown!r}")
    for field in known.values():
        is_required = field.default is field.default_factory is dataclasses.MISSING
        if is_required and field.name not in given:
            raise KeyError(field.name)
    return record(**given)
