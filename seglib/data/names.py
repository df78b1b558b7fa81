"""Matching column names against the aliases in names.toml."""

import re
import tomllib
from collections import defaultdict
from collections.abc import Iterable, Sequence
from itertools import chain
from pathlib import Path

from seglib.methods.columns import normalize_name

_TOML = tomllib.loads(Path(__file__).with_suffix(".toml").read_text("utf-8"))
_UNIT_SUFFIX = re.compile(r"[(\[（].*[)\]）]$")

ALIASES = frozendict({concept: text.split() for concept, text in _TOML.items()})


def _combine_with_customer(suffixes: Iterable[str]) -> list[str]:
    """Return column aliases such as "customerid": each synonym of "customer" plus each suffix."""
    return [prefix + suffix for suffix in suffixes for prefix in ALIASES["customer"]]


CUSTOMER_ID_ALIASES = _combine_with_customer(ALIASES["id_suffix"])
CONTACT_ALIASES = _combine_with_customer(["", *ALIASES["contact_suffix"]]) + ALIASES["contact"]


def match_columns(aliases: Iterable[str], columns: Sequence[str]) -> list[str]:
    """Return the `columns` that match one of `aliases`, in the order of `aliases`.

    Matching ignores case, spaces, hyphens and underscores. An alias that no column then equals
    matches every column that adds a unit to it, such as "Amount (USD)" and "Amount (EUR)".
    """
    columns_by_key = defaultdict(list)
    for name in columns:
        columns_by_key[normalize_without_unit(name)].append(name)
    columns_by_key |= {normalize_name(name): [name] for name in columns}
    matches = (columns_by_key[normalize_name(alias)] for alias in aliases)
    return list(dict.fromkeys(chain.from_iterable(matches)))


def has_keyword(name: str, concept: str) -> bool:
    """Return whether the column name `name` contains an alias of `concept`, such as "currency"."""
    return any(word in normalize_name(name) for word in ALIASES[concept])


def normalize_without_unit(name: str) -> str:
    """Return the normalized column `name` without a final unit, such as "(USD)"."""
    return normalize_name(_UNIT_SUFFIX.sub("", name))
