"""The standard streams, any of which may be closed. Standard output carries data only."""

import sys

import click

from segtool.errors import SegtoolError, UsageError


def escape_control_characters(text: str) -> str:
    """Escape non-printable characters, so that a file name cannot inject line breaks or terminal control sequences."""
    return "".join(char if char.isprintable() else char.encode("unicode_escape").decode() for char in text)


def print_message(line: str) -> None:
    """Print one line to standard error, unless that is closed."""
    if sys.stderr is not None:
        click.echo(escape_control_characters(line), err=True)


def require_stdout() -> None:
    if sys.stdout is None:
        raise UsageError("standard output is closed")


def write_stdout(data: bytes) -> None:
    """Write all of the data to standard output, or raise."""
    require_stdout()
    try:
        # Under PYTHONUNBUFFERED, sys.stdout can silently write only part of the data. A buffered file cannot.
        with open(sys.stdout.fileno(), "wb", closefd=False) as output:
            output.write(data)
    except BrokenPipeError:  # The reader has closed the pipe, as `head` does. Click then exits silently.
        raise
    except OSError as error:
        raise SegtoolError(f"cannot write to standard output: {error.strerror}") from error


def write_stdout_line(line: str) -> None:
    require_stdout()
    write_stdout(f"{line}\n".encode(sys.stdout.encoding, "backslashreplace"))
