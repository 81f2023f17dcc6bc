"""The exception types, and messages that name a parameter in Python and its flag on the command line."""

import re
from collections.abc import Callable, Collection, Iterable
from functools import wraps
from typing import ParamSpec, TypeVar

_PARAMETER = re.compile(r"`(?P<name>\w+)(?:=(?P<value>[^`]*))?`")
_MIN_TYPO_SIMILARITY = 0.7  # difflib's ratio

_Parameters = ParamSpec("_Parameters")
_Return = TypeVar("_Return")


class SegtoolError(Exception):
    """Base class of segtool's exceptions. The message is one line, and names the cause."""


class UsageError(SegtoolError, ValueError):
    """The options or paths are invalid, regardless of the image's content."""


class ImageError(SegtoolError, ValueError):
    """One image cannot be read, segmented or written as requested."""


class TableError(SegtoolError, ValueError):
    """A table of points cannot be read."""


class Message(str):
    """An error message or notice that names Python parameters, and carries the same text with command-line flags.

    String operations, f-strings included, drop `command_line_text`. Compose with `format_message` instead.
    """

    command_line_text: str

    @classmethod
    def from_texts(cls, python_text: str, command_line_text: str) -> "Message":
        message = cls(python_text)
        message.command_line_text = command_line_text
        return message


def format_message(template: str, *arguments: object) -> Message:
    """Format `template` as `str.format` does, and translate the parameters that it encloses in backticks.

    Only the template is translated. Pass file names and other user input as arguments, never in the template.
    An argument may itself be a `Message`, or an exception that holds one.

    >>> message = format_message("`min_size={}` has no effect with `scene={!r}`", 5, "a_b.scene")
    >>> print(message)
    min_size=5 has no effect with scene='a_b.scene'
    >>> print(to_command_line(message))
    --min-size 5 has no effect with --scene a_b.scene
    """
    python_text = template.replace("`", "").format(*arguments)
    translated = [to_command_line(item) if isinstance(item, Message | SegtoolError) else item for item in arguments]
    return Message.from_texts(python_text, _PARAMETER.sub(_format_flag, template).format(*translated))


def _format_flag(parameter: re.Match[str]) -> str:
    if parameter["value"] in (None, "True"):
        return format_flag(parameter["name"])
    unquoted_value = parameter["value"].replace("!r", "").strip("'")
    return f"{format_flag(parameter['name'])} {unquoted_value}"


def format_flag(name: str) -> str:
    return "--" + name.replace("_", "-")


def format_parameter(name: str) -> Message:
    """Name a parameter that is known only at run time."""
    return Message.from_texts(name, format_flag(name))


def join_messages(separator: str, messages: Iterable[str]) -> Message:
    parts = list(messages)
    return Message.from_texts(separator.join(parts), separator.join(map(to_command_line, parts)))


def to_command_line(message: object) -> str:
    """Return the text of a notice or an exception, with flags in place of parameter names."""
    text = message.args[0] if isinstance(message, SegtoolError) and message.args else message
    return text.command_line_text if isinstance(text, Message) else str(text)


def check_option_names(owner: str, names: Iterable[str], known_names: Collection[str]) -> None:
    """Raise UsageError, with the nearest known name, if one of `names` is not an option of `owner`."""
    for name in names:
        if name not in known_names:
            from difflib import get_close_matches

            matches = get_close_matches(name, known_names, n=1, cutoff=_MIN_TYPO_SIMILARITY)
            hint = f"did you mean {matches[0]!r}?" if matches else f"it has {', '.join(known_names)}"
            raise UsageError(f"{owner} has no option {name!r}; {hint}")


def reject_unknown_options(function: Callable[_Parameters, _Return]) -> Callable[_Parameters, _Return]:
    """Make an unknown keyword argument raise UsageError with the nearest name, instead of TypeError."""
    from inspect import signature

    known_names = list(signature(function).parameters)

    @wraps(function)
    def checked_function(*args: _Parameters.args, **kwargs: _Parameters.kwargs) -> _Return:
        check_option_names(function.__name__, kwargs, known_names)
        return function(*args, **kwargs)

    return checked_function


def describe_error(error: BaseException) -> str:
    """Return the cause in one line, for the command line. An error that the user cannot fix is called unexpected."""
    if isinstance(error, SegtoolError):
        return to_command_line(error)
    if isinstance(error, MemoryError):
        return "out of memory"
    return getattr(error, "strerror", None) or f"unexpected {type(error).__name__}: {error}"
