"""Deciding whether a scored table has drifted too far from a model's training data."""

import numpy as np
import pandas as pd

from seglib.drift import count_bins
from seglib.errors import InputError
from seglib.model import Model
from seglib.options import ScoreOptions

# The allowed length of the scored period, as a multiple of the training period.
_MIN_PERIOD_RATIO = 2 / 3
_MAX_PERIOD_RATIO = 1.25  # Applies only to features that are totals over the period
_MAX_EXTRAPOLATION_RATIO = 2  # Beyond it, a forecast's dropout rate is mostly extrapolated
_CUMULATIVE_FEATURES = frozenset({"spend", "frequency"})


class DriftMonitor:
    """Accumulates histograms of the scored features, and compares them with those of training.

    Each check returns its warnings. Severe drift raises InputError instead, unless the option
    `allow_drift` is set.
    """

    def __init__(self, model: Model, options: ScoreOptions) -> None:
        self._model = model
        self._options = options
        self._histograms = model.profile.features if model.profile else {}
        self._bin_counts: dict[str, np.ndarray] = {}
        self._remedy = "Check the units, the category names, and that the last month is complete."

    def reset_counts(self) -> None:
        """Discard the accumulated histograms, before another pass over the table."""
        self._bin_counts.clear()

    def add_features(self, features: pd.DataFrame) -> None:
        """Add a chunk of customers' `features` to the histograms."""
        for name in features.columns.intersection(list(self._histograms)):
            categories = self._model.input.categories.get(name)
            counts = count_bins(features[name], self._histograms[name].edges, categories)
            self._bin_counts[name] = self._bin_counts.get(name, 0) + counts

    def check_features(self) -> list[str]:
        """Return a warning for each feature whose distribution differs from that in training.

        No shift is severe with the option `whole_histories`, which declares that the table has the
        complete histories of its customers.
        """
        model = self._model
        warnings = []
        gross_shifts = []
        for name, counts in self._bin_counts.items():
            shift = self._histograms[name].find_shift(
                counts, model.input.categories.get(name), name in model.optional_features
            )
            if not shift:
                continue
            message = (
                f"{model.feature_builder.describe_feature(name)} has shifted: {shift.description}."
            )
            # New customers differ from the training population by definition.
            if shift.is_gross and not self._options.whole_histories:
                gross_shifts.append(message)
            else:
                warnings.append(message)
        if gross_shifts:
            self._check_drift_allowed("\n".join(gross_shifts), self._remedy)
        return warnings + gross_shifts

    def check_period(self, n_days: int, n_training_days: int) -> list[str]:
        """Return a warning if the transactions span far more days than in training.

        Over 1.25 times as many is severe if the model uses totals. Otherwise, over twice as many
        gives a warning. Under 2/3 as many raises InputError without the option `whole_histories`.
        """
        cause = f"The transactions cover {n_days:,} days, against {n_training_days:,} in training"
        if n_days < _MIN_PERIOD_RATIO * n_training_days and not self._options.whole_histories:
            raise InputError(
                f"{cause}, so long-standing customers would appear new and small. Provide a period "
                "as long or, if these are the customers' complete histories, set `whole_histories`."
            )
        uses_totals = _CUMULATIVE_FEATURES.intersection(self._model.used_features)
        if uses_totals and n_days > _MAX_PERIOD_RATIO * n_training_days:
            message = f"{cause}, so each customer's totals and forecast would be too high."
            remedy = f"Provide only the last {n_training_days:,} days, or fit a new model."
            self._check_drift_allowed(message, remedy)
            return [message]
        if n_days > _MAX_EXTRAPOLATION_RATIO * n_training_days:
            return [f"{cause}. A model that is fitted on them will be more accurate."]
        return []

    def check_months(self, n_months: int, n_training_months: int) -> list[str]:
        """Return a warning if the monthly means are over fewer months than in training.

        Such means vary more, so the error for any severe drift names that cause too.
        """
        if n_months >= n_training_months:
            return []
        message = (
            f"The model was fitted on means over {n_training_months} months, but the table has "
            f"{n_months}, so its values vary more. Provide {n_training_months} months."
        )
        self._remedy = f"{message} {self._remedy}"
        return [message]

    def _check_drift_allowed(self, cause: str, remedy: str) -> None:
        """Raise InputError with the `cause` and `remedy` of severe drift, unless `allow_drift`."""
        if not self._options.allow_drift:
            raise InputError(f"{cause}\n{remedy} To score the table anyway, set `allow_drift`.")
