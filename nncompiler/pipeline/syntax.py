"""Pipelines as text: `a,b{key=value,sizes=[1,2],label="two words"}`."""

import json
import re
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import fields
from typing import Any, Literal, get_args, get_origin

from nncompiler.annotations import alternatives, check_complete, conforms, describe, field_types
from nncompiler.errors import Error, unknown_name
from nncompiler.ir.printer import quote

PASS_NAME = r"[\w.-]+"

_STRING = r'"(?:\\.|[^"\\])*+"'
_WORD = r'[^\s,{}\[\]"]+'
_STEP = re.compile(rf'({PASS_NAME})\s*(?:\{{((?:{_STRING}|[^"{{}}])*+)\}}\s*)?(?:,|\Z)')
_OPTION = re.compile(rf'([\w-]+)(?:\s*=\s*({_STRING}|\[(?:{_STRING}|[^"\]])*+\]|{_WORD}))?')
_ITEM = re.compile(f"({_STRING}|{_WORD})")
_SEPARATORS = re.compile(r"[\s,]*")
_WORDS = {"true": True, "false": False, "none": None}


def split_steps(text: str) -> Iterator[tuple[str, dict[str, str]]]:
    """Each pass's name, and its options as text. An option without a value is true."""
    for step in _scan(_STEP, text):
        options = _scan(_OPTION, step[2] or "")
        yield step[1], {option[1]: option[2] or "true" for option in options}


def _scan(item: re.Pattern[str], text: str) -> Iterator[re.Match[str]]:
    at = 0
    while (separators := _SEPARATORS.match(text, at)) and (at := separators.end()) < len(text):
        if not (match := item.match(text, at)):
            raise Error(
                f"cannot read the pipeline at {text[at:]!r}\n  write it like 'a,b{{key=value}}'"
            )
        yield match
        at = match.end()


def typed_options(cls: type, texts: Mapping[str, str]) -> dict[str, Any]:
    """Keywords for a pass's constructor, converted as its fields are annotated."""
    annotations, options = field_types(cls), {}
    for key, text in texts.items():
        name = key.replace("-", "_")
        if not annotations:
            raise Error("takes no options")
        if name not in annotations:
            raise unknown_name("option", key, map(_option_name, annotations))
        try:
            options[name] = _convert(text, annotations[name])
        except ValueError:
            wanted = describe(annotations[name]).replace("bool", "true or false")
            raise Error(f"option {key!r} must be {wanted}, not {text!r}") from None
    check_complete(cls, "option", options)
    return options


def _convert(text: str, annotation: Any) -> Any:
    """The first reading of the text that the annotation allows."""
    for value in _readings(text, annotation):
        is_misread = isinstance(value, bool) and not _allows_bool(annotation)
        if conforms(value, annotation) and not is_misread:
            return float(value) if annotation is float else value
    raise ValueError(text)


def _allows_bool(annotation: Any) -> bool:
    return any(a in (bool, Any) or get_origin(a) is Literal for a in alternatives(annotation))


def _readings(text: str, annotation: Any) -> Iterator[Any]:
    if text.startswith('"'):
        yield json.loads(text)
    elif not text.startswith("["):
        if text.lower() in _WORDS:
            yield _WORDS[text.lower()]
        for number in (int, float):
            with suppress(ValueError):
                yield number(text)
        yield text
    for choice in alternatives(annotation):
        if (get_origin(choice) or choice) is tuple:
            items = [item[1] for item in _scan(_ITEM, text.removeprefix("[").removesuffix("]"))]
            kinds = get_args(choice) or (Any, ...)
            kinds = kinds[:1] * len(items) if ... in kinds else kinds
            yield tuple(_convert(item, kind) for item, kind in zip(items, kinds, strict=True))


def format_options(step: Any) -> str:
    """The options that differ from their defaults, in braces; nothing if none does."""
    pairs = [
        format_option(field.name, value)
        for field in fields(step)
        if field.init and repr(value := getattr(step, field.name)) != repr(field.default)
    ]
    return f"{{{','.join(pairs)}}}" if pairs else ""


def format_option(name: str, value: Any) -> str:
    return f"{_option_name(name)}={_format_value(value)}"


def _option_name(field: str) -> str:
    return field.replace("_", "-")


def _format_value(value: Any) -> str:
    if isinstance(value, tuple | list):
        return f"[{','.join(map(_format_value, value))}]"
    if isinstance(value, bool | int | float | None):
        return str(value).lower()
    text = str(value)
    is_plain = re.fullmatch(r"[\w./-]+", text) and next(_readings(text, Any)) == text
    return text if is_plain else quote(text)
