"""Hash partitioning of rows on disk, to group a table that does not fit in memory."""

import pickle
import tempfile
from collections import Counter
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pandas as pd


class DiskPartitions:
    """Rows that are hash-partitioned on disk, so that each partition fits in memory."""

    def __init__(self, parent_directory: str, n_partitions: int) -> None:
        self._directory = tempfile.mkdtemp(dir=parent_directory)
        self._n_partitions = n_partitions
        self._frame_counts = Counter[int]()

    def add_rows(self, rows: pd.DataFrame, hashes: np.ndarray) -> None:
        """Append each row to the file of partition `hash % n_partitions`."""
        for partition, frame in rows.groupby(hashes % self._n_partitions):
            with Path(self._directory, str(partition)).open("ab") as file:
                pickle.dump(frame, file, pickle.HIGHEST_PROTOCOL)
            self._frame_counts[partition] += 1

    def __iter__(self) -> Iterator[pd.DataFrame]:
        """Yield the rows of each non-empty partition as one DataFrame."""
        for partition, count in sorted(self._frame_counts.items()):
            with Path(self._directory, str(partition)).open("rb") as file:
                yield pd.concat([pickle.load(file) for _ in range(count)])
