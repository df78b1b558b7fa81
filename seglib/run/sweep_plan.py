"""Read and validate a sweep's YAML file, without loading a numerical library."""

import itertools
import math
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any

from pydantic import Field

from seglib.errors import InputError
from seglib.options import Options
from seglib.run.notebooks import (
    find_notebook,
    get_bundled_directory,
    read_default_parameters,
    read_yaml,
)
from seglib.run.plan import resolve_data_path, resolve_parameters

MAX_POINTS = 10_000  # Days of computation: a larger grid is probably a mistake.

Axis = Annotated[list[Any], Field(min_length=1)]


class SweepFile(Options):
    """The sections of a sweep's YAML file."""

    notebook: str = ""
    parameters: dict[str, Any] | None = None
    grid: dict[str, Axis] | None = None
    seeds: Axis | None = None
    skip_tags: list[str] | None = None


@dataclass(frozen=True)
class Sweep:
    """A grid of runs. Each point has all the overrides of a run, and `axes` names those that vary.

    `is_bundled` is true for an unchanged file of params/sweeps, which updates the public evidence.
    Cells with any of `skip_tags` are not executed.
    """

    notebook: Path
    axes: list[str]
    points: list[dict[str, Any]]
    directory: Path
    is_bundled: bool
    skip_tags: set[str]


def read_sweep(path: Path, output_directory: Path | None = None) -> Sweep:
    """Read a YAML file that names a notebook and a parameter grid, and return the planned runs.

    The grid and seeds are expanded into validated parameters for each of at most 10,000 runs.
    """
    sections = read_yaml(path)
    spec = SweepFile.from_mapping(sections)
    fixed = spec.parameters or {}
    grid = spec.grid or {}
    if spec.seeds:
        grid["seed"] = spec.seeds
    if not (spec.notebook and grid):
        raise InputError(f"{path} needs a `notebook`, and `seeds` or a `grid`.")
    if "output_dir" in fixed | grid:
        raise InputError("A sweep takes no `output_dir`. Choose its directory with --out.")
    point_count = math.prod(map(len, grid.values()))
    if point_count > MAX_POINTS:
        raise InputError(f"The grid has {point_count:,} points, but the limit is {MAX_POINTS:,}.")

    notebook = find_notebook(spec.notebook)
    name = notebook.stem
    defaults = read_default_parameters(notebook)
    points = []
    for values in itertools.product(*grid.values()):
        overrides = resolve_data_path(fixed | dict(zip(grid, values, strict=True)), path)
        points.append(resolve_parameters(name, defaults, overrides))

    bundled = get_bundled_directory("params") / f"sweeps/{name}.yaml"
    is_bundled = not output_directory and bundled.is_file() and read_yaml(bundled) == sections
    if is_bundled:
        output_directory = Path("outputs/public/sweeps", name)
    directory = output_directory or Path("outputs/sweeps", path.stem)
    return Sweep(notebook, list(grid), points, directory, is_bundled, set(spec.skip_tags or []))
