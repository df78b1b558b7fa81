"""Formatting the notes on how a table was read, such as the counts of excluded rows."""

import re
from collections.abc import Mapping


def format_counts(counts: Mapping[str, int]) -> dict[str, str]:
    """Return the nonzero `counts` by label, as strings with thousands separators."""
    return {label: f"{count:,}" for label, count in counts.items() if count}


def redact_notes(notes: Mapping[str, str]) -> dict[str, str]:
    """Return the `notes` on how a file was read, without the content of its excluded rows.

    That may include a customer id. {"Row 9 excluded: totals": content} becomes {"Row 9 excluded":
    "totals"}.
    """
    redacted = {}
    for label, value in notes.items():
        subject, _, reason = label.partition(": ")
        redacted[subject] = reason or value
    return redacted


def format_corrections(notes: Mapping[str, str]) -> list[str]:
    """Return a warning for each `label: value` note that reports excluded data or merged ids."""
    return [
        f"{label} ({value})."
        for label, value in notes.items()
        if re.search("excluded|merged", label)
    ]
