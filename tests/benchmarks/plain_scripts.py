"""What an analyst would write for each notebook's job: `python plain_scripts.py NAME FILE`.

Each reads the file, fits, draws two figures and writes a row per customer.
"""

import sys

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd


def segment(table, counts):
    from sklearn.cluster import KMeans

    logs = np.log1p(table.clip(lower=0))
    X = (logs - logs.mean()) / logs.std()
    fits = {k: KMeans(k, n_init=10, random_state=0).fit(X) for k in counts}
    labels = pd.Series(fits[counts[len(counts) // 2]].labels_, table.index, name="segment")
    labels.value_counts().plot.bar()
    plt.savefig("sizes.png")
    X.groupby(labels).mean().plot.bar()
    plt.savefig("profiles.png")
    labels.to_csv("customers.csv")


def railway(path):
    lines = pd.read_csv(path, parse_dates=["date"])
    rfm = lines.groupby("customer_id").agg(
        last=("date", "max"), F=("invoice", "nunique"), M=("amount", "sum")
    )
    segment(rfm.assign(last=(lines.date.max() - rfm["last"]).dt.days), range(2, 9))


def classify(path, target):
    from sklearn.metrics import RocCurveDisplay
    from sklearn.model_selection import train_test_split
    from sklearn.tree import DecisionTreeClassifier, plot_tree

    table = pd.read_csv(path, index_col="customer_id")
    X, y = pd.get_dummies(table.drop(columns=target)), table[target]
    X_train, X_test, y_train, y_test = train_test_split(X, y, random_state=0)
    tree = DecisionTreeClassifier(max_leaf_nodes=9, random_state=0).fit(X_train, y_train)
    RocCurveDisplay.from_estimator(tree, X_test, y_test)
    plt.savefig("roc.png")
    plot_tree(tree, feature_names=list(X))
    plt.savefig("tree.png")
    pd.Series(tree.predict_proba(X)[:, 1].round(4), X.index, name="probability").to_csv(
        "customers.csv"
    )


SCRIPTS = {
    "airline": lambda path: segment(pd.read_csv(path, index_col="customer_id"), [3]),
    "railway": railway,
    "telecom_segments": lambda path: segment(pd.read_csv(path, index_col="customer_id"), [6]),
    "telecom_churn": lambda path: classify(path, "churn"),
    "ecommerce": lambda path: classify(path, "buys"),
}

if __name__ == "__main__":
    SCRIPTS[sys.argv[1]](sys.argv[2])
