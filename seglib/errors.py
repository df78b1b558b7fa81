"""The errors that the command line reports without a traceback."""

import json
import re
import shlex
from collections.abc import Collection, Iterable, Sequence
from difflib import get_close_matches
from typing import Any

_MIN_NAME_SIMILARITY = 0.5  # difflib's ratio; its default of 0.6 misses typos in short names


class InputError(ValueError):
    """A file, column or option cannot be used.

    Parameters
    ----------
    message
        The cause and the remedy. Option names are in backticks, as in "Set `date_column`".
    **suggested_options
        The most likely values of the options that resolve the error, if they are known.
    """

    def __init__(self, message: str, /, **suggested_options: Any) -> None:
        super().__init__(message)
        self.message = message
        self.suggested_options = suggested_options

    def __str__(self) -> str:
        if not self.suggested_options:
            return self.message
        keywords = ", ".join(f"{name}={value!r}" for name, value in self.suggested_options.items())
        return f"{self.message}\nCheck these values, then add them to the call:\n  {keywords}"

    def format_for_command(self, command: Sequence[str], flag_options: Collection[str] = ()) -> str:
        """Return the message, followed by `command` with the suggested options appended.

        An option in `flag_options` is written as `--date-column X`, and any other as
        `-p date_column X`.
        """

        def format_name(match: re.Match[str]) -> str:
            """Rewrite a matched `option_name` as `--option-name`, if the command has that flag."""
            return f"`{to_flag(match[1])}`" if match[1] in flag_options else match[0]

        message = re.sub(r"`(\w+)`", format_name, self.message)
        if not self.suggested_options:
            return message
        arguments = list(command)
        for name, value in self.suggested_options.items():
            arguments += [to_flag(name)] if name in flag_options else ["-p", name]
            arguments.append(_format_argument(value))
        return f"{message}\nCheck these values, then run:\n  {shlex.join(arguments)}"


class NotebookError(Exception):
    """A notebook failed, or its kernel died."""


def to_flag(option_name: str) -> str:
    """Return the command-line flag of an option: `date_column` gives `--date-column`."""
    return "--" + option_name.replace("_", "-")


def suggest_name(name: str, choices: Iterable[str]) -> str:
    """Return " Did you mean …?" with the closest choice, or "" if no choice is similar."""
    choice_by_key = {choice.casefold(): choice for choice in choices}
    matches = get_close_matches(name.casefold(), choice_by_key, n=1, cutoff=_MIN_NAME_SIMILARITY)
    return f" Did you mean {choice_by_key[matches[0]]!r}?" if matches else ""


def _format_argument(value: object) -> str:
    """Return the command-line string that the option models parse back to `value`."""
    if isinstance(value, bool):
        return str(value).lower()
    if not isinstance(value, list):
        return str(value)
    if all(re.fullmatch(r"\w[^,]*", str(item)) for item in value):
        return ",".join(map(str, value))
    return json.dumps(value, ensure_ascii=False)
