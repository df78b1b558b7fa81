"""The `seglib` command. Numerical libraries are imported only after the arguments are validated."""

import argparse
import io
import logging
import shutil
import signal
import sys
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import seglib
from seglib.errors import InputError, NotebookError, suggest_name, to_flag
from seglib.options import (
    Options,
    PredictChurnOptions,
    ReadOptions,
    ScoreOptions,
    SegmentOptions,
    TierOptions,
    TreeOptions,
    UsageOptions,
)
lazy from seglib.run import notebooks, plan, runner, sweep, sweep_plan
lazy from seglib.run.score import score_file

# By command: the function in `seglib`, its options, and the command's help.
_ANALYSES: frozendict[str, tuple[str, type[Options], str]] = frozendict(
    segment=("segment_customers", SegmentOptions, "segment customers by their transactions"),
    tiers=("assign_tiers", TierOptions, "rank customers into value tiers"),
    usage=("find_usage_groups", UsageOptions, "find groups of customers with similar usage"),
    churn=("predict_churn", PredictChurnOptions, "predict churn with rules or a points table"),
    tree=("fit_decision_tree", TreeOptions, "predict a class with a decision tree"),
)
_PROGRESS_MIN_BYTES = 2**21  # A smaller file is analyzed within seconds.
_INTERRUPTED_STATUS = 128 + signal.SIGINT  # The shells' convention.
# The terms of JSON Schema, as help text.
_TYPE_NAMES = frozendict(
    boolean="true or false", integer="an integer", number="a number", array="a comma-separated list"
)
_BOUND_SYMBOLS = frozendict(minimum=">=", exclusiveMinimum=">", maximum="<=")


def main(argv: Sequence[str] | None = None) -> int:
    """Run a command. Return 0, or 1 for a failure, 2 for invalid input and 130 for Ctrl-C."""
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):  # A console may lack a column name's characters.
            stream.reconfigure(errors="backslashreplace")
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    logging.basicConfig(format="%(message)s")

    argv = sys.argv[1:] if argv is None else argv
    parser = _build_parser(argv[:1])
    arguments, unrecognized = parser.parse_known_args(argv)
    arguments.command_line = ["seglib", *argv]
    flag_options = arguments.options_class.model_fields
    if unrecognized:
        hint = suggest_name(unrecognized[0], map(to_flag, flag_options))
        parser.error(f"unrecognized arguments: {' '.join(unrecognized)}.{hint}")

    try:
        return arguments.handler(arguments) or 0
    except InputError as error:
        message = error.format_for_command(arguments.command_line, flag_options)
        print(f"seglib: {message}", file=sys.stderr)
        return 2
    except (NotebookError, OSError) as error:
        print(f"seglib: {error}", file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        print("seglib: interrupted. Unfinished runs keep their previous results.", file=sys.stderr)
        return _INTERRUPTED_STATUS


def _build_parser(selected_commands: Sequence[str]) -> argparse.ArgumentParser:
    """Build the parser. Only `selected_commands` get option flags, which are slow to derive."""
    parser = argparse.ArgumentParser(
        prog="seglib", description="Customer segmentation, and five papers replicated as notebooks."
    )
    subparsers = parser.add_subparsers(required=True, metavar="COMMAND", dest="command")

    def add_command(
        name: str,
        handler: Callable[[argparse.Namespace], int | None],
        summary: str,
        options_class: type[Options] = Options,
    ) -> argparse.ArgumentParser:
        """Add and return a subcommand that calls `handler`, with a flag for each option."""
        command = subparsers.add_parser(name, help=summary, description=summary, allow_abbrev=False)
        command.set_defaults(handler=handler, options_class=options_class, parameter=[])
        if name in selected_commands:
            _add_option_flags(command, options_class)
        return command

    for name, (_, options_class, summary) in _ANALYSES.items():
        command = add_command(name, _analyze_file, summary, options_class)
        command.add_argument("file", type=Path, metavar="FILE", help="CSV, TSV, Excel or Parquet")
        command.usage = "%(prog)s FILE [options]"
        default = f"outputs/runs/<file stem>/{name}"
        command.add_argument(
            "--out", type=Path, metavar="DIR", help=f"the output directory (default: {default})"
        )

    score = add_command("score", _score_file, "apply a saved model to new customers", ScoreOptions)
    score.add_argument("model_path", type=Path, metavar="MODEL.json")
    score.add_argument("file", type=Path, metavar="FILE")
    score.add_argument("--out", type=Path, metavar="FILE", help="the CSV of predictions to write")
    score.add_argument(
        "--call-list", type=Path, metavar="FILE", help="the CSV of customers to contact to write"
    )

    run = add_command("run", _run_notebooks, "run notebooks and write their reports")
    run.add_argument(
        "names",
        nargs="*",
        metavar="NAME",
        help="airline, railway, telecom_segments, telecom_churn, ecommerce, "
        "or a notebook's path (default: all)",
    )
    run.add_argument("--data", help="simulated (the default), public, or the path of your table")
    run.add_argument("--params", type=Path, metavar="FILE.yaml", help="set parameters from a file")
    run.add_argument("--out", type=Path, metavar="DIR", help="write to DIR/NAME, not to outputs/")
    run.add_argument(
        "--replicate", action="store_true", help="on your table, also test the paper's claims"
    )

    command = add_command("parameters", _print_parameters, "list a notebook's parameters")
    command.add_argument("name", metavar="NAME")

    command = add_command("init", _copy_notebooks, "make editable copies of notebooks and params")
    command.add_argument("directory", type=Path, metavar="DIR")

    grid = add_command("sweep", _run_sweep, "run a notebook over a grid of parameters and seeds")
    grid.add_argument("file", type=Path, metavar="FILE.yaml")
    grid.add_argument("--scheduler", metavar="ADDRESS", help="run on this Dask cluster")
    grid.add_argument("--out", type=Path, metavar="DIR", help="write to DIR, not to outputs/")

    command = add_command("refresh", _refresh_notebooks, "execute ./notebooks in place")
    command.add_argument("names", nargs="*", metavar="NAME")

    for command in (score, run):
        command.add_argument(
            "-p",
            "--parameter",
            nargs=2,
            action="append",
            metavar=("KEY", "VALUE"),
            help="set one parameter by its name, as in -p id_column customer",
        )
    for command in (run, grid):
        command.add_argument(
            "-j",
            "--jobs",
            type=_parse_job_count,
            metavar="N",
            help="the number of notebooks to run at a time (default: one per core)",
        )
    return parser


def _add_option_flags(command: argparse.ArgumentParser, options_class: type[Options]) -> None:
    """Add a flag for each option. Values stay strings until `options_class` validates them."""
    parsing = command.add_argument_group("file parsing, needed only if FILE is ambiguous")
    for name, schema in options_class.model_json_schema()["properties"].items():
        help_text = _describe_option(schema)
        if schema["default"] is not None:
            help_text += f" Default: {schema['default']}."
        group = parsing if name in ReadOptions.model_fields else command
        flag = group.add_argument(
            to_flag(name), default=argparse.SUPPRESS, help=help_text.replace("%", "%%")
        )
        if options_class.model_fields[name].annotation in (bool, bool | None):
            flag.nargs = "?"
            flag.const = True


def _describe_option(schema: dict[str, Any]) -> str:
    """Return an option's description and allowed values, given its JSON Schema."""
    description = schema.get("description", "")
    schema = schema.get("anyOf", [schema])[0]  # The second alternative is None.
    if "enum" in schema or "const" in schema:
        values = " or ".join(map(repr, schema.get("enum") or [schema["const"]]))
    else:
        values = _TYPE_NAMES.get(schema.get("type"), "")
    bounds = [f" {sign} {schema[key]:,}" for key, sign in _BOUND_SYMBOLS.items() if key in schema]
    return f"{description} Allowed: {values}{' and'.join(bounds)}." if values else description


def _parse_job_count(text: str) -> int:
    """Parse the number of parallel workers, which must be a positive integer."""
    if not text.isdecimal() or int(text) < 1:
        raise argparse.ArgumentTypeError(f"{text!r} is not a positive integer")
    return int(text)


def _prepare_options(arguments: argparse.Namespace) -> Any:
    """Return the command's validated options, or raise InputError if its input file is missing.

    Turns on progress logging for a file of 2 MB or more.
    """
    names = arguments.options_class.model_fields
    flags = {name: value for name, value in vars(arguments).items() if name in names}
    options = arguments.options_class.from_mapping(dict(arguments.parameter) | flags)
    if not arguments.file.is_file():
        raise InputError(f"There is no file {arguments.file}.")
    if arguments.file.stat().st_size >= _PROGRESS_MIN_BYTES:
        logging.getLogger("seglib").setLevel(logging.INFO)
    return options


def _analyze_file(arguments: argparse.Namespace) -> None:
    """Run an analysis command such as `seglib churn FILE`, save its results and print a summary."""
    options = _prepare_options(arguments)
    if arguments.out:
        plan.check_output_directory(arguments.out, arguments.file)

    function_name, _, _ = _ANALYSES[arguments.command]
    analyze = getattr(seglib, function_name)
    result = analyze(arguments.file, **options.model_dump(exclude_unset=True))

    directory = arguments.out or plan.reserve_file_root(arguments.file) / arguments.command
    result.save(directory)
    print(f"{result.format_summary()}\n\nReport: {directory / 'report.html'}")


def _score_file(arguments: argparse.Namespace) -> None:
    """Run `seglib score`: write a saved model's predictions for a file, and print a summary."""
    options = _prepare_options(arguments)
    summary = score_file(
        arguments.model_path, arguments.file, arguments.out, options, arguments.call_list
    )
    print(*summary, sep="\n")


def _run_notebooks(arguments: argparse.Namespace) -> int:
    """Run `seglib run`: execute notebooks and write their reports. Return the exit status."""
    overrides = {}
    if arguments.params:
        overrides = plan.resolve_data_path(notebooks.read_yaml(arguments.params), arguments.params)
    if arguments.data is not None:
        overrides["data"] = arguments.data
    overrides.update(arguments.parameter)
    jobs = plan.plan_jobs(arguments.names, overrides, arguments.out, arguments.replicate)
    return runner.run_jobs(jobs, arguments.jobs, arguments.command_line)


def _print_parameters(arguments: argparse.Namespace) -> None:
    """Run `seglib parameters`: print each notebook parameter's default and description."""
    defaults = notebooks.read_default_parameters(notebooks.find_notebook(arguments.name))
    schemas = defaults.model_json_schema()["properties"]
    for name, value in defaults:
        print(f"{name} = {value!r}\n    {_describe_option(schemas[name])}")


def _copy_notebooks(arguments: argparse.Namespace) -> None:
    """Run `seglib init`: copy seglib's notebooks and parameter files, overwriting nothing."""
    root = notebooks.get_bundled_directory("notebooks").parent
    for source in sorted([*root.glob("notebooks/*.ipynb"), *root.glob("params/*/*.yaml")]):
        target = arguments.directory / source.relative_to(root)
        if target.exists():
            print(f"Kept your {target}")
        else:
            target.parent.mkdir(parents=True, exist_ok=True)
            shutil.copyfile(source, target)
    print(f"Notebooks and params: {arguments.directory.resolve()}")
    print("In that directory, `seglib run` uses them.")


def _run_sweep(arguments: argparse.Namespace) -> None:
    """Run `seglib sweep`: execute a notebook over the parameter grid in a YAML file."""
    grid = sweep_plan.read_sweep(arguments.file, arguments.out)
    sweep.run_sweep(grid, arguments.scheduler, arguments.jobs)


def _refresh_notebooks(arguments: argparse.Namespace) -> None:
    """Run `seglib refresh`: execute local notebooks in place, to update their stored outputs."""
    paths = map(notebooks.find_notebook, arguments.names or notebooks.list_notebooks())
    # The bundled notebooks have absolute paths, and are never modified.
    local_paths = [path for path in paths if not path.is_absolute() or str(path) in arguments.names]
    if not local_paths:
        raise InputError("There is no such notebook in ./notebooks. `seglib init .` copies them.")
    runner.refresh_notebooks(local_paths)
