"""Immutable dataclasses that are cheap to define.

`dataclass(frozen=True)` compiles several methods for each class, which for all of segtool's internal classes costs a
tenth of the time for one photograph. A record shares one generic constructor instead, and has no `__eq__` or
`__repr__`. `dataclasses.fields` and `dataclasses.replace` work on it. Public classes stay ordinary dataclasses.
"""

from dataclasses import MISSING, FrozenInstanceError, dataclass, field, fields
from typing import Any, NoReturn, TypeVar, dataclass_transform

_Class = TypeVar("_Class", bound=type)


@dataclass_transform(eq_default=False, frozen_default=True, field_specifiers=(field,))
def record(cls: _Class) -> _Class:
    """Make `cls` an immutable dataclass."""
    cls.__doc__ = cls.__doc__ or cls.__name__  # Otherwise `dataclass` builds a docstring by inspecting the signature.
    dataclass(init=False, repr=False, eq=False)(cls)
    methods = {"__init__": _initialize_fields, "__setattr__": _reject_mutation, "__delattr__": _reject_mutation}
    for name, method in methods.items():
        setattr(cls, name, method)
    return cls


@dataclass_transform(eq_default=False, frozen_default=True, kw_only_default=True, field_specifiers=(field,))
def keyword_record(cls: _Class) -> _Class:
    """Make `cls` a record whose fields the type checker accepts only as keywords, so their order is free."""
    return record(cls)


def _initialize_fields(self: Any, *arguments: Any, **keywords: Any) -> None:
    values = vars(self)
    positional = list(reversed(arguments))
    for declared in fields(self):
        if positional:
            values[declared.name] = positional.pop()
        elif declared.name in keywords:
            values[declared.name] = keywords.pop(declared.name)
        elif declared.default is not MISSING:
            values[declared.name] = declared.default
        elif declared.default_factory is not MISSING:
            values[declared.name] = declared.default_factory()
        else:
            raise TypeError(f"{type(self).__name__} needs the argument {declared.name!r}")
    if positional or keywords:
        raise TypeError(f"{type(self).__name__} got unexpected arguments: {[*reversed(positional), *keywords]}")
    if hasattr(self, "__post_init__"):
        self.__post_init__()


def _reject_mutation(self: Any, name: str, value: Any = None) -> NoReturn:
    raise FrozenInstanceError(f"cannot change {name!r} of an immutable {type(self).__name__}")
