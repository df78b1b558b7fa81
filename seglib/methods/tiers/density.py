"""Tier thresholds from the valleys of a one-dimensional kernel density estimate."""

import numpy as np
from scipy.optimize import linear_sum_assignment
lazy from scipy.signal import find_peaks

from seglib.methods.quantile_bins import find_round_numbers
from seglib.methods.tiers.k_means import choose_gap_thresholds, compute_optimal_thresholds
from seglib.methods.tiers.scales import Scale

_BANDWIDTH = 0.12  # In standard deviations of the data.
_BINS_PER_BANDWIDTH = 6
_KERNEL_RADIUS = 3 * _BINS_PER_BANDWIDTH  # The Gaussian kernel is truncated at three bandwidths.
_KERNEL_HEIGHT = 1000  # Integer weights make the convolution exact on every processor.
_MAX_VALLEY_RATIO = 0.6  # A valley's density relative to the lower adjacent peak.
_MIN_PEAK_FRACTION = 0.005  # Of the rows.
_MIN_INTEGER_BANDWIDTH = 0.6  # Smooths over the gaps between consecutive integers.
_OUTLIER_DISTANCE = 0.95  # From the normalized midpoint: 4.5 ranges beyond `low` or `high`.
_ROUNDING_TOLERANCE = 0.02  # Of the distance from a threshold to the nearer tier median.


def find_density_valleys(values: np.ndarray, min_bandwidth: float = 0) -> np.ndarray:
    """Find a threshold at each significant local minimum of a Gaussian kernel density estimate.

    The bandwidth is 0.12 standard deviations, and at least `min_bandwidth`. A minimum counts if it
    is at most 60% of the lower adjacent peak, three standard errors below it, and has 0.5% of the
    values on each side. The result is empty for unimodal data.
    """
    values = np.sort(values)
    bin_width = 1.0
    if values[0] < values[-1]:
        bin_width = max(values.std() * _BANDWIDTH, min_bandwidth) / _BINS_PER_BANDWIDTH
    counts = np.bincount(((values - values[0]) / bin_width).astype(int))

    offsets = np.arange(-_KERNEL_RADIUS, _KERNEL_RADIUS + 1) / _BINS_PER_BANDWIDTH
    kernel = np.rint(_KERNEL_HEIGHT * np.exp(-0.5 * offsets**2)).astype(int)
    density = np.convolve(counts, kernel)[_KERNEL_RADIUS:-_KERNEL_RADIUS] / _KERNEL_HEIGHT

    # A tiny slope breaks ties between valleys, so that one outlier between two is not a peak.
    valleys, properties = find_peaks(-density + 1e-9 * np.arange(len(density)), prominence=0)
    valley_heights = density[valleys]
    peak_heights = valley_heights + properties["prominences"]
    is_deep = valley_heights <= _MAX_VALLEY_RATIO * peak_heights
    # The heights are approximately Poisson counts. Require three standard errors between them.
    is_significant = peak_heights - valley_heights >= 3 * np.sqrt(peak_heights + valley_heights)
    valleys = valleys[is_deep & is_significant]

    quantiles = np.cumsum(counts)[valleys] / len(values)
    smaller_side = np.minimum(np.diff(quantiles, prepend=0), 1 - quantiles)
    valleys = valleys[smaller_side >= _MIN_PEAK_FRACTION]
    splits = values.searchsorted(values[0] + (valleys + 0.5) * bin_width)
    return choose_gap_thresholds(values, splits)


def compute_value_thresholds(values: np.ndarray, n_tiers: int) -> tuple[np.ndarray, int]:
    """Return thresholds that split `values` into `n_tiers` bins, and the number of density peaks.

    `values` are amounts, such as each customer's revenue. The thresholds give each bin an equal
    share of their winsorized total, measured from the 1st percentile. Each valley of their density
    then replaces the nearest threshold. If ties leave a bin empty, 1-D K-means is used instead.
    Thresholds are rounded. Raises ValueError unless there are two distinct values.
    """
    values = np.sort(values)
    if len(values) == 0 or values[0] == values[-1]:
        raise ValueError("`value` must have at least two distinct values, but has one or none.")

    # Remove extreme outliers, so that a mistyped amount moves no threshold.
    values = values[abs(Scale.from_sorted(values).normalize(values) - 0.5) < _OUTLIER_DISTANCE]
    scale = Scale.from_sorted(values)
    normalized = scale.normalize(values)
    resolution = 1 / (scale.high - scale.low) if (values % 1 == 0).all() else 0
    valleys = find_density_valleys(normalized, _MIN_INTEGER_BANDWIDTH * resolution)

    # Equal shares vary smoothly with the data, whereas one row can move the K-means optimum far.
    cumulative = normalized.clip(0, 1).cumsum()
    shares = cumulative[-1] * np.arange(1, n_tiers) / n_tiers
    thresholds = normalized[cumulative.searchsorted(shares)]
    replaced, nearest = linear_sum_assignment((thresholds[:, None] - valleys) ** 2)
    thresholds[replaced] = valleys[nearest]

    splits = normalized.searchsorted(np.sort(thresholds), side="right")
    if len({*splits} - {len(values)}) < n_tiers - 1:  # Tied values have left a tier empty.
        thresholds = compute_optimal_thresholds(normalized, n_tiers)
        splits = normalized.searchsorted(thresholds, side="right")

    thresholds = choose_gap_thresholds(values, splits)
    medians = np.array([np.median(tier) for tier in np.split(values, splits)])
    margins = _ROUNDING_TOLERANCE * np.minimum(thresholds - medians[:-1], medians[1:] - thresholds)
    return find_round_numbers(thresholds - margins, thresholds + margins), len(valleys) + 1
