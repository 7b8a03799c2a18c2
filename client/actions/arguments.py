"""Refuse an argument of the wrong type at the door, by the method's own annotations."""

import functools
import numbers
import os
import types
import typing
from collections.abc import Callable, Iterable
from typing import Any, TypeVar

from ecmsg.errors import InvalidInput

T = TypeVar("T")

# What is taken for an annotation, and the words for that.
_KINDS: dict[object, tuple[type | types.UnionType, str]] = {
    int: (numbers.Real, "a number"),
    float: (numbers.Real, "a number"),
    bool: (object, "a bool"),
    types.NoneType: (types.NoneType, "None"),
    os.PathLike: (os.PathLike, "a path"),
    Iterable: (Iterable, "a list"),
    # Many streams inherit from nothing, so `reading.check_binary` judges them.
    typing.BinaryIO: (object, "a binary stream"),
}


def checking_types(cls: type[T]) -> type[T]:
    """Have each public method of a class check the types of its arguments."""
    for name, member in list(vars(cls).items()):
        if name.startswith("_") and name != "__init__":
            continue
        if isinstance(member, staticmethod | classmethod):
            setattr(cls, name, type(member)(_checking(member.__func__)))
        elif isinstance(member, types.FunctionType):
            setattr(cls, name, _checking(member))
    return cls


def _checking(method: Callable[..., Any]) -> Callable[..., Any]:
    @functools.wraps(method)
    def checked(*args: Any, **keywords: Any) -> Any:
        code = method.__code__
        in_order = zip(code.co_varnames[: code.co_argcount], args, strict=False)
        for name, value in (*in_order, *keywords.items()):
            if annotation := _annotations(method).get(name):
                _check(f"`{name}`", value, annotation, _advice(name, value, method))
        return method(*args, **keywords)

    return checked


def _check(subject: str, value: object, annotation: Any, advice: str) -> None:
    is_union = typing.get_origin(annotation) in (types.UnionType, typing.Union)
    choices = typing.get_args(annotation) if is_union else (annotation,)
    for choice in choices:
        kind, _ = _kind(choice)
        if kind is Iterable and isinstance(value, list | tuple | set | frozenset):
            for each in value:
                _check(f"each of {subject}", each, typing.get_args(choice)[0], advice)
        if isinstance(value, kind):
            return
    wanted = " or ".join(dict.fromkeys(_kind(choice)[1] for choice in choices))
    raise InvalidInput(f"{subject} must be {wanted}, not {type(value).__name__}", hint=advice)


@functools.cache
def _annotations(method: Callable[..., Any]) -> dict[str, Any]:
    annotations = typing.get_type_hints(method)
    if unpacked := annotations.pop("options", None):
        annotations |= typing.get_type_hints(typing.get_args(unpacked)[0])
    return annotations


def _kind(annotation: Any) -> tuple[Any, str]:
    origin = typing.get_origin(annotation) or annotation
    return _KINDS.get(origin) or (origin, f"a {origin.__name__}")


def _advice(name: str, value: object, method: Callable[..., Any]) -> str:
    if name == "to" and isinstance(value, list | tuple | set):
        return "call it once for each name, or write to a +group"
    if name == "text" and isinstance(value, bytes):
        return "decode it, or send it as a file"
    if name == "id" and hasattr(value, "id"):
        return "give its .id"
    if hasattr(value, "total_seconds"):
        return "give its .total_seconds()"
    return f"see help({method.__qualname__})"
