"""The errors that a user can cause."""

import warnings
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from difflib import get_close_matches


class Error(Exception):
    """Base of every error that a user can cause."""


class NotStaticError(Error):
    """A shape or operand is needed at compile time, and is not known (yet)."""


@contextmanager
def located(place: object) -> Iterator[None]:
    """Prefix any `Error` raised inside with the file or node that it is about."""
    try:
        yield
    except Error as error:
        if str(place) and not str(error).startswith(f"{place}: "):
            error.args = (f"{place}: {error}",)
        raise
    except MemoryError as error:
        raise out_of_memory(error, place) from None


def out_of_memory(error: MemoryError, place: object = "") -> Error:
    return Error(": ".join(filter(None, [str(place), "out of memory", str(error)])))


_warned: ContextVar[list[str] | None] = ContextVar("warned", default=None)


def warn(message: str) -> None:
    """A Python warning that `warnings_given` sees, whatever the filters do with it."""
    if (record := _warned.get()) is not None:
        record.append(message)
    warnings.warn(message, stacklevel=2)


@contextmanager
def warnings_given() -> Iterator[list[str]]:
    record: list[str] = []
    token = _warned.set(record)
    try:
        yield record
    finally:
        _warned.reset(token)


def unknown_name(kind: str, name: str, known: Iterable[str]) -> Error:
    """An error for a mistyped name, with the nearest one or else the choices."""
    choices = sorted(known)
    if nearest := get_close_matches(str(name), choices, n=1):
        return Error(f"unknown {kind} {name!r}; did you mean {nearest[0]!r}?")
    listed = ", ".join(map(repr, choices[:20])) + (", ..." if len(choices) > 20 else "")
    return Error(f"unknown {kind} {name!r}" + (f"; choose from {listed}" if choices else ""))
