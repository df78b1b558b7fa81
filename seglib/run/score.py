"""`seglib score`: write a saved model's predictions and call list as CSV files, atomically."""

import tempfile
from collections import deque
from collections.abc import Iterable, Iterator
from contextlib import ExitStack
from pathlib import Path

import pandas as pd

from seglib.data.carried import finalize_carried_columns
from seglib.errors import InputError
from seglib.model import Model
from seglib.options import ScoreOptions
from seglib.report.csv import to_csv_chunks
from seglib.scoring.scorer import Scorer

_OUTPUT_NAMES = frozendict({"--out": "Predictions", "--call-list": "Call list"})


def score_file(
    model_path: Path,
    data_path: Path,
    output_path: Path | None,
    options: ScoreOptions,
    call_list_path: Path | None = None,
) -> list[str]:
    """Apply a saved model to a data file, write CSV atomically, and return summary lines.

    `output_path` receives every customer's prediction, and `call_list_path` the active customers to
    contact, in order. At least one is required.
    """
    paths = {"--out": output_path, "--call-list": call_list_path}
    outputs = {flag: path for flag, path in paths.items() if path}
    if not outputs:
        raise InputError("Name the file to write with --out, --call-list or both.")
    scorer = Scorer(Model.load(model_path), data_path, options, bool(call_list_path))
    used_paths = [model_path.expanduser(), data_path.expanduser()]
    for flag, path in outputs.items():
        _check_output_path(flag, path, used_paths)
        used_paths.append(path)

    with ExitStack() as stack:
        staging_paths = {}
        for flag, path in outputs.items():
            path.parent.mkdir(parents=True, exist_ok=True)
            directory = stack.enter_context(
                tempfile.TemporaryDirectory(prefix=".seglib-score-", dir=path.parent)
            )
            staging_paths[flag] = Path(directory, "output.csv")

        def write_files(chunks: Iterable[pd.DataFrame]) -> None:
            """Stream the prediction `chunks` to the temporary CSV file of each requested output."""
            if output_path:
                chunks = _copy_to_csv(chunks, staging_paths["--out"], ["observed", "value"])
            if call_list_path:
                calls = scorer.rank_calls(chunks, directory)
                chunks = _copy_to_csv(calls, staging_paths["--call-list"])
            deque(chunks, maxlen=0)

        scorer.score_table(write_files, directory)
        for flag, path in outputs.items():
            staging_paths[flag].replace(path)
    locations = [f"{_OUTPUT_NAMES[flag]}: {path}" for flag, path in outputs.items()]
    return [*scorer.format_summary(), *scorer.warnings, *locations]


def _check_output_path(flag: str, path: Path, used_paths: Iterable[Path]) -> None:
    """Raise InputError if `path` is in `used_paths`, is a directory, or names a non-CSV format.

    `flag` is the command-line option, for the message.
    """
    for used in used_paths:
        is_same = path.samefile(used) if path.exists() and used.exists() else False
        if is_same or path.resolve() == used.resolve() or path.is_dir():
            raise InputError(
                f"{flag} {path} is an input or a directory, or the other output. Name a new file."
            )
    if path.suffix.lower() in (".xlsx", ".xls", ".parquet", ".tsv"):
        raise InputError(f"{flag} is written as CSV, so name it {path.with_suffix('.csv')}.")


def _copy_to_csv(
    chunks: Iterable[pd.DataFrame], path: Path, omitted: Iterable[str] = ()
) -> Iterator[pd.DataFrame]:
    """Yield `chunks`, and write them to `path` without the `omitted` columns."""
    with path.open("wb") as file:
        for chunk in chunks:
            table = finalize_carried_columns(chunk.drop(columns=list(omitted), errors="ignore"))
            header, *blocks = to_csv_chunks(table, bom=True)
            file.writelines(blocks if file.tell() else [header, *blocks])
            yield chunk
