"""The exception for invalid input, and the formatting of messages."""

from collections.abc import Collection


class InputError(ValueError):
    """Invalid input. The message names the parameter, its value and the expected value."""


def format_error(error: Exception) -> str:
    """Return a one-line message for an `InputError` or an `OSError`."""
    if isinstance(error, OSError) and error.strerror:
        return f"{error.filename}: {error.strerror}" if error.filename else error.strerror
    return str(error)


def format_names(names: Collection[str], max_count: int = 8) -> str:
    """Join the first `max_count` of `names`, followed by the number of the others."""
    remainder = f" and {len(names) - max_count} more" if len(names) > max_count else ""
    return ", ".join(list(names)[:max_count]) + remainder
