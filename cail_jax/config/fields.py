"""Joins the fields of many frozen dataclasses into one flat config, and splits it again.

A field with a default belongs to the dataclass that declares it. One without a default only reads the field
of that name, which another part owns. A dataclass checks its fields against each other in `__post_init__`.
"""

import dataclasses
import math
from collections.abc import Iterable, Mapping
from typing import Any, TypeVar

from ml_collections import ConfigDict

from cail_jax.errors import UserError, lookup

_Part = TypeVar("_Part")
_LARGEST = 2**31 - 1
"""Numbers must fit the int32 counters of the compiled program."""


def positive(default: Any, *, most: float = _LARGEST) -> Any:
    """Declares a number, or a tuple of numbers, above 0."""
    return dataclasses.field(default=default, metadata={"above": 0, "most": most})


def non_negative(default: Any, *, most: float = _LARGEST) -> Any:
    """Declares a number, or a tuple of numbers, that may also be 0."""
    return dataclasses.field(default=default, metadata={"least": 0, "most": most})


def choice(default: str, *others: str) -> Any:
    """Declares one of several words."""
    return dataclasses.field(default=default, metadata={"choices": (default, *others)})


def part(kind: type[_Part], config: Any) -> _Part:
    """Returns the dataclass `kind`, filled from a flat config."""
    return kind(**{field.name: config[field.name] for field in _fields(kind) if field.name in config})


def changed(config: ConfigDict, **values: Any) -> ConfigDict:
    """Returns a copy of `config` with other values, which are not checked."""
    return ConfigDict(config.to_dict() | values).lock()


def as_text(value: Any) -> str:
    """Returns a field's value as it is written on a command line."""
    if isinstance(value, tuple):
        return ",".join(map(str, value))
    return str(value).lower() if isinstance(value, bool) else str(value)


class Schema:
    """The flat config that some parts make up."""

    def __init__(self, parts: Iterable[type]) -> None:
        self._parts = list(dict.fromkeys(parts))
        self._fields: dict[str, dataclasses.Field[Any]] = {}
        declared = [(kind.__name__, field) for kind in self._parts for field in _fields(kind)]
        for owner, field in declared:
            if field.default is field.default_factory is dataclasses.MISSING:
                continue
            _check_default(owner, field)
            if self._fields.setdefault(field.name, field) is not field:
                raise UserError(
                    f"{owner}.{field.name} is already a config field; rename it, or leave out its default "
                    "to read that field"
                )
        for owner, field in declared:
            if field.name not in self._fields:
                raise UserError(f"{owner}.{field.name} is a new config field; give it a default")
        self.defaults = {name: _as_type(field, name, field.default) for name, field in self._fields.items()}

    def choices(self, name: str) -> tuple[str, ...]:
        return self._fields[name].metadata["choices"]

    def checked(self, name: str, value: Any, flag: str = "") -> Any:
        """Returns `value` in the type of the field `name`, if it is in range. Errors name `flag` if given."""
        return _as_type(lookup("config field", name, self._fields), flag or name, value)

    def make(self, *layers: Mapping[str, Any]) -> ConfigDict:
        """Returns the defaults under each layer in turn. A value may be text, as on a command line."""
        values = dict(self.defaults)
        for layer in layers:
            values |= {name: self.checked(name, value) for name, value in layer.items()}
        for kind in self._parts:
            part(kind, values)
        return ConfigDict(values).lock()


def _fields(kind: Any) -> tuple[dataclasses.Field[Any], ...]:
    if not dataclasses.is_dataclass(kind):
        raise UserError(
            f"a config must be a dataclass, not {kind!r}; decorate it with @dataclasses.dataclass"
        )
    return dataclasses.fields(kind)


def _check_default(owner: str, field: dataclasses.Field[Any]) -> None:
    default = field.default
    is_numbers = isinstance(default, tuple) and default and all(isinstance(x, int | float) for x in default)
    if not (is_numbers or isinstance(default, int | float | str)):
        raise UserError(f"{owner}.{field.name} must default to a number, a bool, a str or a tuple of numbers")
    if field.name in ("out", "version"):
        raise UserError(f"{owner}.{field.name} has a name that a run needs for itself; rename it")


def _as_type(field: dataclasses.Field[Any], label: str, value: Any) -> Any:
    default = field.default
    if choices := field.metadata.get("choices"):
        return lookup(field.name, str(value), {word: word for word in choices})
    if isinstance(default, str):
        return str(value)
    if isinstance(default, bool):
        return lookup(f"value for {field.name}", str(value).lower(), {"true": True, "false": False})
    if isinstance(default, tuple):
        return tuple(_number(field, label, word.strip()) for word in str(value).strip("()[], ").split(","))
    return _number(field, label, value)


def _number(field: dataclasses.Field[Any], label: str, value: Any) -> float:
    try:
        number = float(value)
    except (OverflowError, TypeError, ValueError):
        number = math.nan
    examples = field.default if isinstance(field.default, tuple) else (field.default,)
    whole = "float" not in str(field.type) and all(isinstance(example, int) for example in examples)
    least, most = field.metadata.get("least", -_LARGEST), field.metadata.get("most", _LARGEST)
    must_be_positive = "above" in field.metadata
    fits = (number > 0 if must_be_positive else number >= least) and number <= most
    if not fits or (whole and not number.is_integer()):
        kind = "a whole number" if whole else "a number"
        lower = "above 0" if must_be_positive else f"from {least:,}"
        raise UserError(f"{label} must be {kind} {lower} and up to {most:,}, not {value!r}")
    return int(number) if whole else number
