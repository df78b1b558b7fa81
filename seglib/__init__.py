"""Customer segmentation and churn analysis, and replications of five papers' methods.

Each analysis is one function. It takes a path, or a pandas, polars or Arrow table:

`segment_customers(data)`   Named segments and forecast spend, from orders or from customers
`assign_tiers(data)`        Tiers by customer value
`find_usage_groups(data)`   Segments by usage, and groups of heavy users of a few services
`predict_churn(data)`       A churn probability for each customer, with reasons and SQL
`fit_decision_tree(data)`   A small decision tree for any column of classes

The classes, such as `SpendSegments` and `PointsClassifier`, are the scikit-learn estimators
behind them. `run_benchmark` compares any estimator with them, on the data of `load_dataset`.

Examples
--------
>>> import seglib
>>> from seglib.data.simulate import waybills
>>> orders, _ = waybills(seed=0, scale=0.05)  # or pandas.read_csv("orders.csv")
>>> result = seglib.segment_customers(orders)
>>> list(result.customers)[:3]
['customer', 'segment', 'segment name']
>>> figure = result.plot()
>>> result.save("results")  # doctest: +SKIP
>>> seglib.Model.load("results/model.json").predict(orders)  # doctest: +SKIP
"""

# Lazy, so that the command line starts without numpy or scikit-learn.
lazy from seglib.analyses.churn import predict_churn
lazy from seglib.analyses.result import AnalysisResult
lazy from seglib.analyses.segments import segment_customers
lazy from seglib.analyses.tiers import assign_tiers
lazy from seglib.analyses.tree import fit_decision_tree
lazy from seglib.analyses.usage import find_usage_groups
lazy from seglib.benchmark.runner import run_benchmark
lazy from seglib.data.reading.table import read_table
lazy from seglib.datasets import list_datasets, load_dataset
lazy from seglib.methods.biclusters.cv_biclustering import CVBiclustering
lazy from seglib.methods.biclusters.usage_segments import UsageSegments
lazy from seglib.methods.clauses.fragments import FragmentEncoder
lazy from seglib.methods.clauses.ocat import OCATClassifier
lazy from seglib.methods.k_distances import k_distances
lazy from seglib.methods.outliers.distance_sums import distance_sums
lazy from seglib.methods.outliers.outlier_kmeans import OutlierKMeans
lazy from seglib.methods.rough_sets import core, dependency, reduct, significance
lazy from seglib.methods.rough_sets.rough_tree import RoughSetTree
lazy from seglib.methods.rules.points import PointsClassifier
lazy from seglib.methods.rules.rule_set import RuleSetClassifier
lazy from seglib.methods.tiers.chi_square import ChiSquareSelector
lazy from seglib.methods.tiers.density_tiers import DensityTiers
lazy from seglib.methods.tiers.frequent_biclustering import FrequentBiclustering
lazy from seglib.methods.tiers.levels import KMeansLevels
lazy from seglib.model import Model
lazy from seglib.spend_segments import SpendSegments

__all__ = [
    "AnalysisResult",
    "CVBiclustering",
    "ChiSquareSelector",
    "DensityTiers",
    "FragmentEncoder",
    "FrequentBiclustering",
    "KMeansLevels",
    "Model",
    "OCATClassifier",
    "OutlierKMeans",
    "PointsClassifier",
    "RoughSetTree",
    "RuleSetClassifier",
    "SpendSegments",
    "UsageSegments",
    "assign_tiers",
    "core",
    "dependency",
    "distance_sums",
    "find_usage_groups",
    "fit_decision_tree",
    "k_distances",
    "list_datasets",
    "load_dataset",
    "predict_churn",
    "read_table",
    "reduct",
    "run_benchmark",
    "segment_customers",
    "significance",
]
