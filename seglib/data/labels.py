"""Class labels and categories: validating them, and inferring the positive class."""

import re
import unicodedata
from collections.abc import Sequence

import pandas as pd

from seglib.errors import InputError
from seglib.methods.columns import normalize_name

_TRUE_STRINGS = {"1", "true", "true.", "t", "yes", "y", "是"}
_FALSE_STRINGS = {"0", "false", "false.", "f", "no", "n", "否"}
_RISK_NAME = re.compile("(?i)risk|churn|attrition|default|fraud|complaint|cost|风险|風險|流失")

# By option: a description of its class, a pattern that names the class, and one for its opposite.
_POSITIVE_CLASSES = frozendict(
    churn_label=(
        "churners",
        "(has|did|will|customer|已)?"
        "(churn(ed|er)?|exit(ed)?|attrit(ion|ed)|left|lost|cancell?ed|流失)",
        "active|retained|stayed|renewed|留存",
    ),
    valuable_label=(
        "valuable customers",
        "high(value)?|高(价值|價值)?|valuable|vip|revenue|purchased?|bought|converted"
        "|respon(se|ded)",
        "",
    ),
)


def resolve_label(target: pd.Series, label: str | None, option: str, required: bool) -> object:
    """Return the class of `target` that `label` names or, if it is None, the inferred one.

    `option`, "churn_label" or "valuable_label", says which class to infer from the names of the
    target and its classes. If none can be inferred, raise an InputError if `required`, else return
    None.
    """
    counts = _count_values(target)
    classes = {str(value).casefold(): value for value in counts.index.tolist()}
    if label is not None:
        if label.casefold() not in classes:
            raise InputError(
                f"`{option}` is {label!r}, but {target.name!r} contains {list(classes.values())}."
            )
        return classes[label.casefold()]

    description, positive, negative = _POSITIVE_CLASSES.get(option, ("the positive class", "", ""))
    name = str(target.name)
    implied = {key for key in classes if _matches_class_name(positive, key)}
    if option == "valuable_label" and _RISK_NAME.search(name):  # "High" is then the worst class
        implied = set()
    if len(classes) == 2 and classes.keys() & _TRUE_STRINGS and classes.keys() & _FALSE_STRINGS:
        if _matches_class_name(positive, name):
            implied = classes.keys() & _TRUE_STRINGS
        elif _matches_class_name(negative, name):
            implied = classes.keys() & _FALSE_STRINGS

    if len(implied) == 1:
        return classes[implied.pop()]
    if not required:
        return None
    listing = " and ".join(f"{value!r} ({count:,} customers)" for value, count in counts.items())
    raise InputError(
        f"Set `{option}` to the value of {name!r} that marks {description}. It contains {listing}.",
        **{option: str(counts.index[0])},
    )


def validate_target(target: pd.Series, max_classes: int | None) -> pd.Series:
    """Return the non-missing values of `target`, as class labels unless `max_classes` is None.

    Raise an InputError if it is constant, or has more classes than `max_classes` or half its rows.
    """
    labels = target.dropna()
    first_value = labels.head(1).convert_dtypes().tolist()
    if first_value and (labels == first_value[0]).all():
        message = f"The target {target.name!r} contains only one value, {first_value[0]!r}."
        if target.hasnans:
            message += " A missing value is unlabeled: if it means the other class, fill it in."
        raise InputError(message)
    if max_classes is None:
        return labels

    values = labels.drop_duplicates().convert_dtypes()
    max_classes = min(max_classes, len(labels) // 2)
    if len(values) > max_classes:
        raise InputError(
            f"The target {target.name!r} contains {len(values):,} distinct values, such as "
            f"{values.head(4).tolist()}, but at most {max_classes} classes are allowed."
        )
    if labels.dtype.kind == "f":  # Missing values turn integer labels into floats
        return labels.astype(int if values.dtype.kind == "i" else "str")
    return labels.astype(bool) if labels.dtype.kind == "b" else labels


def map_category_variants(column: pd.Series, categories: Sequence[str] = ()) -> dict[str, str]:
    """Return a mapping from variants of a category, such as "yes." and "YES", to one spelling.

    That spelling is the match in `categories` if there is one, and otherwise the most frequent.

    Single letters are not mapped, since "a" and "A" may be distinct codes. If `categories` include
    a pair such as "Yes" and "No", other spellings of a boolean map to those.
    """
    if column.dtype != "str":
        return {}
    values = _count_values(column).index.tolist()
    keys = {
        value: unicodedata.normalize("NFKC", value).casefold().rstrip(".")
        for value in [*values, *categories]
    }
    canonical = {keys[value]: value for value in [*values, *categories]}
    unknown = set(values) - set(categories)
    variants = {
        value: canonical[keys[value]]
        for value in unknown
        if len(value) > 1 and canonical[keys[value]] != value
    }

    true = [category for category in categories if keys[category] in _TRUE_STRINGS]
    false = [category for category in categories if keys[category] in _FALSE_STRINGS]
    if len(true) == len(false) == 1:
        booleans = dict.fromkeys(_TRUE_STRINGS, true[0]) | dict.fromkeys(_FALSE_STRINGS, false[0])
        variants |= {value: booleans[keys[value]] for value in unknown if keys[value] in booleans}
    return variants


def _count_values(column: pd.Series) -> pd.Series:
    """Return value counts in ascending order, with ties sorted by value."""
    return column.value_counts().sort_index().sort_values(kind="stable")


def _matches_class_name(pattern: str, text: str) -> bool:
    """Return whether `text` matches the regex `pattern`, allowing affixes as in "is_churn_flag"."""
    with_affixes = rf"(is|是否)?(?:{pattern})(customers?|客户|flag|label|value|yn)?\??"
    return bool(pattern and re.fullmatch(with_affixes, normalize_name(text)))
