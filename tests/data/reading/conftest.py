import pytest

from seglib import read_table


@pytest.fixture
def read_text(tmp_path):
    """Return a function that writes text to a file and reads it with `read_table`."""

    def read_text(text, file_encoding="utf-8", **options):
        (tmp_path / "table.csv").write_bytes(text.encode(file_encoding))
        return read_table(tmp_path / "table.csv", **options)

    return read_text
