"""After any failure the previous results are complete, and the user's files always survive."""

import os
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from seglib.errors import InputError
from seglib.report.output import (
    find_unmodified_results,
    read_manifest,
    resolve_scratch_directory,
    write_results,
)
from tests.support import read_files

MANIFEST = {"notebook": "small"}
FIRST_FILES = {"README.md": b"first", "customers.csv": b"first", "tables/stale.csv": b"first"}
SECOND_FILES = {"README.md": b"second", "customers.csv": b"second", "tables/new.csv": b"second"}


@pytest.fixture
def directory(tmp_path):
    write_results(tmp_path / "out", FIRST_FILES, MANIFEST)
    return tmp_path / "out"


def read_results(directory):
    files = read_files(directory)
    del files["manifest.json"]
    return files


def test_stale_results_are_deleted_and_no_temporary_file_remains(directory):
    write_results(directory, SECOND_FILES | {"README.md": iter([b"sec", b"ond"])}, MANIFEST)
    assert read_results(directory) == SECOND_FILES
    assert len(find_unmodified_results(directory)) == len(SECOND_FILES) + 1
    assert os.listdir(directory.parent) == ["out"]
    assert not list(directory.glob(".*"))


def test_user_files_and_edited_results_survive(directory):
    for name in ["README.md", "README.yours.md", "notes.txt", "tables/stale.csv", "tables/new.csv"]:
        (directory / name).write_text(name)
    write_results(directory, SECOND_FILES, MANIFEST)
    assert read_results(directory) == SECOND_FILES | {
        "README.yours.md": b"README.yours.md",
        "README.yours2.md": b"README.md",
        "notes.txt": b"notes.txt",
        "tables/stale.csv": b"tables/stale.csv",
        "tables/new.yours.csv": b"tables/new.csv",
    }


def test_working_directory_is_written_in_place(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("manifest.json").write_text("[]")
    Path("tables").write_text("a file")
    write_results(Path(), FIRST_FILES, MANIFEST)
    assert tmp_path.samefile(".")
    user_files = {"manifest.yours.json": b"[]", "tables.yours": b"a file"}
    assert read_results(tmp_path) == FIRST_FILES | user_files


def test_files_behind_a_symbolic_link_are_untouched(directory, tmp_path):
    archive = (directory / "tables").rename(tmp_path / "archive")
    (directory / "tables").symlink_to(archive)
    write_results(directory, SECOND_FILES, MANIFEST)
    assert read_files(archive) == {"stale.csv": b"first"}


def test_error_while_staging_keeps_previous_results(directory):
    def generate_chunks():
        yield b"partial"
        raise OSError("No space left on device")

    expected = read_files(directory)
    with pytest.raises(OSError, match="No space"):
        write_results(directory, SECOND_FILES | {"model.json": generate_chunks()}, MANIFEST)
    assert read_files(directory) == expected


@pytest.mark.parametrize("is_after_rename", [False, True])
@pytest.mark.parametrize("rename_index", range(8))
def test_interrupt_at_any_rename_keeps_previous_results(
    directory, monkeypatch, rename_index, is_after_rename
):
    (directory / "README.md").write_text("edited")
    expected = read_files(directory)
    calls = []

    def rename_or_interrupt(source, target):
        calls.append(source)
        is_interrupted = len(calls) == rename_index + 1
        if is_after_rename or not is_interrupted:
            os.rename(source, target)
        if is_interrupted:
            raise KeyboardInterrupt

    monkeypatch.setattr(Path, "rename", rename_or_interrupt)
    with pytest.raises(KeyboardInterrupt):
        write_results(directory, SECOND_FILES, MANIFEST)
    assert read_files(directory) == expected


def test_staging_directory_of_a_killed_process_is_removed(directory):
    (directory / ".seglib-staging").mkdir()
    (directory / ".seglib-staging/model.json").touch()
    write_results(directory, SECOND_FILES, MANIFEST)
    assert read_results(directory) == SECOND_FILES


def test_concurrent_writers_leave_one_complete_result(directory):
    def write_version(version):
        write_results(directory, dict.fromkeys(FIRST_FILES, b"%d" % version), MANIFEST)

    with ThreadPoolExecutor(6) as pool:
        list(pool.map(write_version, range(24)))
    files = read_results(directory)
    assert files.keys() == FIRST_FILES.keys()
    assert len(set(files.values())) == 1


def test_input_is_neither_overwritten_nor_deleted(directory):
    with pytest.raises(InputError, match="would overwrite an input"):
        write_results(directory, SECOND_FILES, MANIFEST, directory / "customers.csv")
    assert read_results(directory) == FIRST_FILES

    write_results(directory, SECOND_FILES, MANIFEST, directory / "tables/stale.csv")
    assert (directory / "tables/stale.csv").exists()


def test_manifest_omits_the_directories_of_an_absolute_data_path(tmp_path):
    write_results(tmp_path, {}, MANIFEST | {"parameters": {"data": str(tmp_path / "orders.csv")}})
    assert read_manifest(tmp_path)["parameters"] == {"data": "orders.csv"}


def test_parameter_sets_get_distinct_scratch_directories(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    directories = [
        resolve_scratch_directory(
            "airline", {"seed": seed, "output_dir": "outputs/scratch/airline"}
        )
        for seed in (0, 1, 2, 0)
    ]
    assert directories[0] == directories[3] == Path("outputs/scratch/airline")
    assert len(set(directories)) == 3
