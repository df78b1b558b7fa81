"""Readings: the interpretations of a paper whose text leaves some settings open."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from seglib.errors import InputError


@dataclass(frozen=True)
class Reading:
    """One value for each setting that a paper leaves open. The settings are also attributes.

    Attributes
    ----------
    name
        The value of the `reading` parameter that selects it.
    description
        Its settings, in words.
    settings
        The arguments of the paper's steps.
    deviation
        How it departs from an explicit statement of the text, or "" if it does not. A claim that
        holds only under such a reading is not credited to the paper.
    """

    name: str
    description: str
    settings: Mapping[str, Any]
    deviation: str = ""

    def __getattr__(self, name: str) -> Any:
        """Return the setting `name` of this interpretation of a paper, as an attribute."""
        if name not in vars(self).get("settings", ()):
            raise AttributeError(f"The reading has no setting {name!r}.")
        return self.settings[name]


def select_reading(readings: Sequence[Reading], name: str | None, **overrides: Any) -> Reading:
    """Return the reading (one interpretation of a paper's ambiguous settings) called `name`.

    The default is the first. Each of `overrides` that is not None replaces a setting.

    Examples
    --------
    >>> readings = [Reading("as worded", "α is 1.05", {"alpha": 1.05, "n_levels": 3})]
    >>> select_reading(readings, None, alpha=1.2, n_levels=None).settings
    {'alpha': 1.2, 'n_levels': 3}
    """
    by_name = {reading.name: reading for reading in readings}
    if name is not None and name not in by_name:
        raise InputError(f"`reading` is {name!r}, but must be one of {list(by_name)}.")
    reading = readings[0] if name is None else by_name[name]
    overrides = {key: value for key, value in overrides.items() if value is not None}
    return replace(reading, settings={**reading.settings, **overrides})
