"""Turn the arguments of `seglib run` into validated jobs, without loading a numerical library."""

import hashlib
import os
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from seglib.errors import InputError, suggest_name
from seglib.parameters import RunParameters
from seglib.report.output import MANIFEST_NAME, check_input_not_overwritten, reserve_directory
from seglib.run.notebooks import (
    find_notebook,
    get_bundled_directory,
    list_notebooks,
    read_default_parameters,
    read_yaml,
)

BUILTIN_DATA = ("simulated", "public")
# Inputs with these names are rejected before any work. `write_results` checks every name again.
_COMMON_RESULT_NAMES = (MANIFEST_NAME, "customers.csv", "claims.csv", "notebook.ipynb")
_MAX_LABEL_LENGTH = 60  # A longer directory name is replaced by its hash.


@dataclass(frozen=True)
class Job:
    """One execution of a notebook. `parameters` are the overrides to inject."""

    name: str
    notebook: Path
    parameters: dict[str, Any]
    directory: Path
    has_scorecard: bool
    runs_paper_cells: bool


def plan_jobs(
    names: Sequence[str],
    overrides: Mapping[str, Any],
    output_root: Path | None = None,
    replicate: bool = False,
) -> list[Job]:
    """Return a job (parameters and output directory) per notebook in `names`, without running it.

    Empty `names` means all but the benchmark. Each job gets the parameter `overrides` that its
    notebook accepts. The cells that replicate a published paper run on built-in data and, with
    `replicate`, on a user's file too.
    """
    available = list_notebooks()
    default_names = [name for name in available if name != "benchmark"]
    data = str(overrides.get("data", "simulated"))
    if not names and data not in BUILTIN_DATA and Path(data).expanduser().is_file():
        raise InputError(f"Name the notebook to run on your file: {', '.join(default_names)}.")

    defaults = {
        path: read_default_parameters(path) for path in map(find_notebook, names or default_names)
    }
    accepted_names = [name for values in defaults.values() for name, _ in values]
    unknown_names = overrides.keys() - accepted_names
    if unknown_names:
        name = min(unknown_names)
        hint = suggest_name(name, accepted_names) or " `seglib parameters NAME` lists them."
        raise InputError(f"There is no parameter `{name}`.{hint}")

    jobs = []
    for notebook, notebook_defaults in defaults.items():
        name = notebook.stem
        accepted = {key: overrides[key] for key, _ in notebook_defaults if key in overrides}
        parameters = resolve_parameters(name, notebook_defaults, accepted)
        data = parameters["data"]
        output_dir = parameters.pop("output_dir", None)

        has_scorecard = bool(output_root or not output_dir)
        if has_scorecard:
            is_standard = name in available and notebook.samefile(available[name])
            root = output_root or _choose_root(name, notebook_defaults, parameters, is_standard)
            directory = root / name
        else:
            directory = Path(output_dir).expanduser()
        check_output_directory(directory, Path(data).expanduser(), notebook)

        runs_paper_cells = replicate or data in BUILTIN_DATA
        jobs.append(Job(name, notebook, parameters, directory, has_scorecard, runs_paper_cells))

    if len({job.directory for job in jobs}) < len(jobs):
        raise InputError(
            "Two of these notebooks would write to one directory. Run them separately."
        )
    return jobs


def resolve_parameters(
    name: str, defaults: RunParameters, overrides: Mapping[str, Any]
) -> dict[str, Any]:
    """Return the validated parameters to inject into the notebook `name`, including `data`.

    If `data` is "simulated" or "public", `overrides` are applied on top of
    `params/<data>/<name>.yaml`. `defaults` validates them, but its other values are not returned.
    """
    data = str(overrides.get("data", defaults.data))
    values = {"data": data}
    if data in BUILTIN_DATA:
        for directory in (Path("params"), get_bundled_directory("params")):
            path = directory / data / f"{name}.yaml"
            if path.is_file():
                values = read_yaml(path) | values
                break
    elif not Path(data).expanduser().is_file():
        hint = suggest_name(data, BUILTIN_DATA)
        raise InputError(f"`data` is {data!r}, but it must be simulated, public or a file.{hint}")
    return defaults.from_mapping({**values, **overrides}).model_dump(exclude_unset=True)


def resolve_data_path(values: dict[str, Any], yaml_path: Path) -> dict[str, Any]:
    """Return the parameters `values`, with a relative `data` path resolved against `yaml_path`.

    It is changed only if the file exists beside that YAML file and not in the working directory.
    """
    data = str(values.get("data", "simulated"))
    sibling = yaml_path.parent / data
    if data in BUILTIN_DATA or Path(data).exists() or not sibling.is_file():
        return values
    return values | {"data": str(sibling)}


def check_output_directory(directory: Path, *input_paths: Path) -> None:
    """Raise InputError if `directory` is a file, or if its results would replace an input."""
    if directory.is_file():
        raise InputError(f"The output directory {directory} is a file. Choose another with --out.")
    for path in input_paths:
        check_input_not_overwritten(path, directory, _COMMON_RESULT_NAMES)


def reserve_file_root(path: Path) -> Path:
    """Reserve and return `outputs/runs/<file stem>`, the directory for the input file `path`.

    The name gets a hash suffix if another input file has reserved it.
    """
    path = path.expanduser().resolve()
    # A relative key stays valid when the whole working directory is moved.
    key = os.path.relpath(path) if path.is_relative_to(Path.cwd()) else str(path)
    return reserve_directory(Path("outputs/runs", path.stem), key)


def _choose_root(
    name: str, defaults: RunParameters, parameters: dict[str, Any], is_standard: bool
) -> Path:
    """Return the default parent of a notebook run's output directory.

    It is `outputs/<data>` for built-in data and unchanged parameters, if `is_standard` (the
    notebook is the one that `name` resolves to). Otherwise it is under `outputs/runs`.
    """
    data = parameters["data"]
    if data not in BUILTIN_DATA:
        return reserve_file_root(Path(data))

    baseline = dict(defaults) | resolve_parameters(name, defaults, {"data": data})
    changes = [f"{key}={value}" for key, value in parameters.items() if value != baseline[key]]
    if is_standard and not changes:
        return Path("outputs", data)

    label = "-".join([data, *sorted(changes)])
    if len(label) > _MAX_LABEL_LENGTH or not re.fullmatch(r"[\w.=-]+", label):
        label = f"{data}-{hashlib.sha256(label.encode()).hexdigest()[:8]}"
    return Path("outputs/runs", label)
