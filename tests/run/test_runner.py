"""`seglib run`, with a real kernel."""

import json
import os
import resource
import shutil
import signal
import subprocess
import sys
import tempfile

import nbformat
import pytest

from seglib.report.output import find_unmodified_results
from tests.support import (
    SEGLIB_COMMAND,
    check_seglib,
    read_files,
    run_seglib,
    wait_until,
    write_small_notebook,
)

RUN = ["run", "small", "--out", "out"]
BLOCK = "Path('started').write_text(str(os.getpid())); time.sleep(100)"


@pytest.fixture(scope="module")
def finished_run(tmp_path_factory):
    directory = tmp_path_factory.mktemp("finished")
    write_small_notebook(directory)
    check_seglib(*RUN, cwd=directory)
    return directory


@pytest.fixture
def previous_files(finished_run, tmp_path):
    shutil.copytree(finished_run, tmp_path, dirs_exist_ok=True)
    return read_files(tmp_path / "out/small")


def start_blocked_run(directory):
    """Start a run that blocks, and return its process and its kernel's process id."""
    process = subprocess.Popen(
        [*SEGLIB_COMMAND, *RUN, "-p", "seed", "1", "-p", "hook", BLOCK],
        cwd=directory,
        stderr=subprocess.PIPE,
        # A background job starts with SIGINT ignored.
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    )
    wait_until(lambda: (directory / "started").exists() and (directory / "started").read_text())
    return process, int((directory / "started").read_text())


def test_run_prints_report_paths_and_lists_every_file_in_the_manifest(tmp_path):
    write_small_notebook(tmp_path)
    result = check_seglib(*RUN, cwd=tmp_path)
    assert result.stdout.strip().splitlines() == [
        "Report: out/small/report.html",
        "Scorecard: out/README.md",
    ]
    assert "| X1 🔴 **fails**<br>Big" in (tmp_path / "out/README.md").read_text()
    files = read_files(tmp_path / "out/small")
    assert json.loads(files.pop("manifest.json"))["files"].keys() == files.keys()


@pytest.mark.parametrize(
    ("hook", "cause"),
    [
        ("1 / 0", "ZeroDivisionError in cell 6: division by zero"),
        ("sys.exit()", "SystemExit"),
        ("os.kill(os.getpid(), signal.SIGKILL)", "The kernel died"),
        ("raise KeyboardInterrupt", "KeyboardInterrupt"),
        ("open('/dev/full', 'wb', 0).write(b'x')", "No space left"),
        ("write_results = lambda *_: None", "without calling report.save()"),
    ],
)
def test_failure_keeps_previous_results_and_saves_the_failed_notebook(
    tmp_path, previous_files, hook, cause
):
    result = run_seglib(*RUN, "-p", "seed", "1", "-p", "hook", hook, cwd=tmp_path)
    assert result.returncode == 1
    assert cause in result.stderr
    assert len(result.stderr.splitlines()) == 2
    assert read_files(tmp_path / "out/small") == previous_files
    assert "exec(hook)" in (tmp_path / "out/small.failed.ipynb").read_text()
    assert not list(tmp_path.glob("out/**/.*"))


def test_exit_during_an_import_is_reported(tmp_path):
    path = write_small_notebook(tmp_path)
    notebook = nbformat.read(path, as_version=4)
    notebook.cells.insert(0, nbformat.v4.new_code_cell("import seglib\nimport mine"))
    nbformat.write(notebook, path)
    (tmp_path / "mine.py").write_text("raise SystemExit('config missing')")
    assert "SystemExit in cell 1: config missing" in run_seglib(*RUN, cwd=tmp_path).stderr


def test_full_disk_keeps_previous_results(tmp_path, previous_files):
    def limit_files():
        resource.setrlimit(resource.RLIMIT_FSIZE, (50_000, 50_000))

    command = [*SEGLIB_COMMAND, *RUN, "-p", "hook", "print('x' * 99_000)"]
    result = subprocess.run(
        command, cwd=tmp_path, capture_output=True, text=True, preexec_fn=limit_files
    )
    assert result.returncode == 1
    assert "File too large" in result.stderr
    assert read_files(tmp_path / "out/small") == previous_files


def test_failed_notebook_does_not_stop_the_others(tmp_path):
    good = write_small_notebook(tmp_path)
    good.with_name("bad.ipynb").write_text(good.read_text().replace("exec(hook)", "1 / 0"))
    assert (
        run_seglib("run", "bad", "small", "--out", "out", "-j", "1", cwd=tmp_path).returncode == 1
    )
    assert (tmp_path / "out/small/report.html").exists()
    assert not (tmp_path / "out/bad").exists()


@pytest.mark.parametrize("signal_number", [signal.SIGINT, signal.SIGTERM])
def test_interrupt_kills_the_kernel_and_keeps_previous_results(
    tmp_path, previous_files, signal_number
):
    process, kernel = start_blocked_run(tmp_path)
    process.send_signal(signal_number)
    assert b"interrupted" in process.communicate(timeout=60)[1]
    assert process.returncode == 130
    assert read_files(tmp_path / "out/small") == previous_files
    assert not (tmp_path / "out/small.failed.ipynb").exists()
    with pytest.raises(ProcessLookupError):
        os.kill(kernel, 0)


def test_killed_runner_keeps_previous_results(tmp_path, previous_files):
    process, kernel = start_blocked_run(tmp_path)
    process.kill()
    os.kill(kernel, signal.SIGKILL)
    process.communicate()
    assert read_files(tmp_path / "out/small") == previous_files
    check_seglib(*RUN, cwd=tmp_path)
    assert not list(tmp_path.glob("out/**/.*"))


def test_concurrent_runs_leave_one_complete_result(tmp_path, previous_files):
    barrier = (
        "Path(f'here{seed}').touch()\nwhile len(list(Path().glob('here*'))) < 2: time.sleep(0.01)"
    )
    processes = [
        subprocess.Popen(
            [*SEGLIB_COMMAND, *RUN, "-p", "seed", seed, "-p", "hook", barrier], cwd=tmp_path
        )
        for seed in "12"
    ]
    assert [process.wait(120) for process in processes] == [0, 0]
    directory = tmp_path / "out/small"
    assert read_files(directory).keys() == previous_files.keys()
    assert len(find_unmodified_results(directory)) == len(previous_files)
    assert (directory / "tables/metrics.csv").read_text().split(",")[-1] in ("11\n", "12\n")


def test_user_files_survive_even_under_the_name_of_a_result(tmp_path, previous_files):
    directory = tmp_path / "out/small"
    (directory / "drafts").mkdir()
    user_files = {
        "notes.txt": "a",
        "drafts/talk.md": "b",
        "tables/extra.csv": "c",
        "report.html": "edited",
    }
    for name, text in user_files.items():
        (directory / name).write_text(text)
    (tmp_path / "out/README.md").write_text("my own page")
    check_seglib(*RUN, cwd=tmp_path)
    user_files["report.yours.html"] = user_files.pop("report.html")
    assert {name: (directory / name).read_text() for name in user_files} == user_files
    assert (directory / "report.html").read_bytes() == previous_files["report.html"]
    assert (tmp_path / "out/README.md").read_text() == "my own page"
    assert "X1" in (tmp_path / "out/scorecard.md").read_text()


def test_input_is_never_overwritten(tmp_path, previous_files):
    result = run_seglib(*RUN, "--data", "out/small/claims.csv", cwd=tmp_path)
    assert (result.returncode, "would overwrite an input" in result.stderr) == (2, True)
    assert read_files(tmp_path / "out/small") == previous_files


def test_installed_python3_kernelspec_is_ignored(tmp_path):
    write_small_notebook(tmp_path)
    spec = tmp_path / "jupyter/kernels/python3"
    spec.mkdir(parents=True)
    (spec / "kernel.json").write_text(
        json.dumps({"argv": ["false"], "display_name": "Other", "language": "python"})
    )
    check_seglib(*RUN, cwd=tmp_path, env={"JUPYTER_PATH": str(tmp_path / "jupyter")})


def test_files_with_the_same_name_get_separate_directories(tmp_path):
    write_small_notebook(tmp_path)
    for region, text in {"north": "1", "south": "22"}.items():
        (tmp_path / region).mkdir()
        (tmp_path / region / "customers.csv").write_text(text)
    for path in (
        "north/customers.csv",
        "south/customers.csv",
        tmp_path / "south/../north/customers.csv",
    ):
        check_seglib("run", "small", "--data", path, cwd=tmp_path)
    totals = read_files(tmp_path / "outputs/runs", "*/small/tables/metrics.csv").values()
    assert sorted(text.split(b",")[-1] for text in totals) == [b"11\n", b"12\n"]


@pytest.mark.parametrize(
    ("arguments", "is_run"),
    [([], True), (["--data", "mine.csv"], False), (["--data", "mine.csv", "--replicate"], True)],
)
def test_paper_cells_are_skipped_only_for_a_user_file(tmp_path, arguments, is_run):
    path = write_small_notebook(tmp_path)
    notebook = nbformat.read(path, as_version=4)
    notebook.cells.append(
        nbformat.v4.new_code_cell("Path('paper').touch()", metadata={"tags": ["paper"]})
    )
    nbformat.write(notebook, path)
    (tmp_path / "mine.csv").touch()
    check_seglib(*RUN, *arguments, cwd=tmp_path)
    assert (tmp_path / "paper").exists() == is_run


def test_run_with_a_legacy_console_encoding_and_a_directory_named_seglib(tmp_path):
    write_small_notebook(tmp_path)
    (tmp_path / "seglib").mkdir()
    command = [sys.executable, "-P", *SEGLIB_COMMAND[1:], "run", "small", "--out", "客户"]
    result = subprocess.run(
        command, cwd=tmp_path, env=os.environ | {"PYTHONIOENCODING": "cp1252"}, capture_output=True
    )
    assert result.returncode == 0, result.stderr
    assert (tmp_path / "客户/small/report.html").exists()


def test_saved_results_contain_no_absolute_path(tmp_path):
    write_small_notebook(tmp_path)
    (tmp_path / "orders.csv").touch()
    check_seglib(*RUN, "--data", tmp_path / "orders.csv", "--replicate", cwd=tmp_path)
    files = read_files(tmp_path / "out/small")
    for name in ("notebook.ipynb", "manifest.json"):
        assert b"orders.csv" in files[name]
    for content in files.values():
        assert str(tmp_path).encode() not in content
        assert f"{tempfile.gettempdir()}/seglib-".encode() not in content


def test_files_that_a_user_cell_writes_to_output_dir_are_kept(tmp_path):
    write_small_notebook(tmp_path)
    hook = "Path(output_dir, 'extra.txt').write_text('extra')"
    check_seglib("run", "small", "-p", "hook", hook, "-p", "output_dir", ".", cwd=tmp_path)
    assert (tmp_path / "extra.txt").read_text() == "extra"


def test_input_error_in_the_kernel_suggests_a_command(tmp_path):
    write_small_notebook(tmp_path)
    (tmp_path / "params.yaml").write_text(
        "hook: from seglib.errors import *; raise InputError('Set `size`.', size=3, ids=['a', 'b'])"
    )
    result = run_seglib(*RUN, "--params", "params.yaml", cwd=tmp_path)
    assert "small failed: Set `size`.\n" in result.stderr
    assert "seglib run small --out out --params params.yaml -p size 3 -p ids a,b" in result.stderr
