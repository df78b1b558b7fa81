"""Find notebooks and params files, and read their parameters without executing anything."""

import ast
import json
from contextlib import suppress
from pathlib import Path
from typing import Any

from pydantic import create_model

from seglib.encoding import detect_encoding
from seglib.errors import InputError, suggest_name
from seglib.options import parse_yaml
from seglib.parameters import BenchmarkParameters, PaperParameters, RunParameters, parse_assignments


def get_bundled_directory(name: str) -> Path:
    """Return the path of the `notebooks`, `params` or `outputs` directory shipped with seglib."""
    package = Path(__file__).resolve().parent.parent
    bundled = package / "bundled"
    return (bundled if bundled.is_dir() else package.parent) / name


def list_notebooks() -> dict[str, Path]:
    """Return the paths of seglib's notebooks by name, overridden or extended by ./notebooks."""
    paths = {path.stem: path for path in sorted(get_bundled_directory("notebooks").glob("*.ipynb"))}
    for path in sorted(Path("notebooks").glob("*.ipynb")):
        with suppress(InputError):  # An unrelated notebook has no parameters cell.
            if path.stem in paths or _read_parameters_cell(path):
                paths[path.stem] = path
    return paths


def find_notebook(name: str) -> Path:
    """Return the path of a notebook, given its name or its path."""
    if name.endswith(".ipynb") and Path(name).is_file():
        return Path(name)
    paths = list_notebooks()
    if name not in paths:
        hint = suggest_name(name, paths)
        raise InputError(f"There is no notebook {name!r}.{hint} Choose from: {', '.join(paths)}.")
    return paths[name]


def read_default_parameters(notebook: Path) -> RunParameters:
    """Return the defaults in a notebook's cell tagged `parameters`, without executing it.

    They are validated by the pydantic Parameters class that the notebook names, or else by
    RunParameters. The cell's other variables become extra fields, each with the type of its
    default.
    """
    assignments = _read_parameters_cell(notebook)
    source = notebook.read_text("utf-8")
    classes: list[type[RunParameters]] = [*PaperParameters.__subclasses__(), BenchmarkParameters]
    named_classes = (cls for cls in classes if cls.__name__ in source)
    base = next(named_classes, RunParameters)

    values = {}
    extra_fields: dict[str, Any] = {}
    for name, expression in assignments.items():
        try:
            default = ast.literal_eval(expression)
        except ValueError:
            if name in base.model_fields:
                raise InputError(
                    f"The default of `{name}` must be a literal, not {ast.unparse(expression)}."
                ) from None
            default = None
        if name in base.model_fields:
            values[name] = default
        elif not name.startswith("_") and not hasattr(base, name):  # pydantic reserves those.
            annotation = type(default) if isinstance(default, str | int | float) else Any
            extra_fields[name] = (annotation, default)
    return create_model(base.__name__, __base__=base, **extra_fields).from_mapping(values)


def read_yaml(path: Path) -> dict[str, Any]:
    """Read a YAML mapping in any encoding, with every scalar as a string."""
    if not path.is_file():
        raise InputError(f"There is no file {path}.")
    with path.open("rb") as file:
        encoding = detect_encoding(file)
    try:
        values = parse_yaml(path.read_text(encoding)) or {}
    except ValueError as error:
        raise InputError(f"{path} is not valid YAML: {error}") from None
    if not isinstance(values, dict):
        raise InputError(f"{path} must contain lines of the form `name: value`.")
    return values


def _read_parameters_cell(notebook: Path) -> dict[str, ast.expr]:
    """Return the syntax tree of each value in the cell tagged `parameters`, by variable name.

    Raises InputError unless such a cell sets `data`, `output_dir` and `seed`.
    """
    # Plain JSON, as nbformat takes a second to import.
    try:
        for cell in json.loads(notebook.read_bytes())["cells"]:
            if "parameters" in cell["metadata"].get("tags", []):
                assignments = parse_assignments("".join(cell["source"]))
                if {"data", "output_dir", "seed"} <= assignments.keys():
                    return assignments
    except (ValueError, KeyError, TypeError, SyntaxError) as error:
        raise InputError(f"{notebook} cannot be read: {error}") from None
    raise InputError(
        f"{notebook} needs a cell tagged `parameters` that sets data, output_dir and seed."
    )
