"""Output to streams whose encoding lacks some characters."""

import codecs
import io
import sys

ERROR_HANDLER = "robonav_adv.transliterate"
_ASCII_EQUIVALENTS = {"ε": "eps", "±": "+/-", "–": "-", "°": " deg", "×": "x", "→": "->"}


def configure_standard_streams() -> None:
    """Make standard output and standard error transliterate what they cannot encode."""
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(errors=ERROR_HANDLER)


def transliterate_text(text: str, encoding: str) -> str:
    """Return `text` as a configured stream of `encoding` prints it, for measuring its width."""
    return text.encode(encoding, ERROR_HANDLER).decode(encoding, "surrogateescape")


def _replace_character(error: UnicodeError) -> tuple[str | bytes, int]:
    if not isinstance(error, UnicodeEncodeError):
        raise error
    character, next_index = error.object[error.start], error.start + 1
    if "\udc80" <= character <= "\udcff":  # An undecodable byte of a path (PEP 383).
        return character.encode("ascii", "surrogateescape"), next_index
    escaped = character.encode("ascii", "backslashreplace").decode("ascii")
    return _ASCII_EQUIVALENTS.get(character, escaped), next_index


codecs.register_error(ERROR_HANDLER, _replace_character)
