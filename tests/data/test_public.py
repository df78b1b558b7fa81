import functools
import hashlib
import http.server
import threading

import pytest

from seglib.data import public

CONTENT = b"a,b\n1,2\n"


@pytest.fixture
def server(tmp_path, monkeypatch):
    """Serves one pinned file on loopback, with an empty cache and no data directory."""
    (tmp_path / "site").mkdir()
    (tmp_path / "site/table.csv").write_bytes(CONTENT)
    handler = functools.partial(http.server.SimpleHTTPRequestHandler, directory=tmp_path / "site")
    with http.server.HTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        address = f"http://127.0.0.1:{server.server_port}/table.csv"
        pinned = {"address": address, "sha256": hashlib.sha256(CONTENT).hexdigest()}
        monkeypatch.setattr(public, "FILES", {"table.csv": pinned})
        monkeypatch.setattr(public, "user_cache_path", lambda _: tmp_path / "cache")
        monkeypatch.delenv("SEGLIB_DATA", raising=False)
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        yield server
        server.shutdown()


def stop_server(server):
    server.shutdown()
    server.server_close()


def test_fetch_file_caches_download(server, tmp_path):
    assert public.fetch_file("table.csv").read_bytes() == CONTENT
    stop_server(server)
    assert public.fetch_file("table.csv") == tmp_path / "cache/table.csv"


def test_fetch_file_rejects_checksum_mismatch(server, tmp_path):
    (tmp_path / "site/table.csv").write_bytes(b"other")
    with pytest.raises(ValueError, match=r"SHA256 hash .* does not match"):
        public.fetch_file("table.csv")
    assert not list((tmp_path / "cache").iterdir())


def test_fetch_file_retries_and_reports_http_error(server, tmp_path, capfd):
    (tmp_path / "site/table.csv").unlink()
    with pytest.raises(ValueError, match="The cause: 404") as error_info:
        public.fetch_file("table.csv")
    assert "hash" not in str(error_info.value)
    assert capfd.readouterr().err.count("GET /table.csv") == 2


def test_fetch_file_gives_manual_instructions_offline(server):
    stop_server(server)
    with pytest.raises(
        ValueError, match=r"Save http://127.0.0.1:\d+/table.csv as .*cache.table.csv.*SEGLIB_DATA"
    ):
        public.fetch_file("table.csv")


def test_fetch_file_verifies_data_directory_without_writing(server, tmp_path, monkeypatch):
    directory = tmp_path / "data"
    directory.mkdir()
    monkeypatch.setenv("SEGLIB_DATA", str(directory))
    with pytest.raises(ValueError, match="SEGLIB_DATA has no table"):
        public.fetch_file("table.csv")
    assert not list(directory.iterdir())
    (directory / "table.csv").write_bytes(b"other")
    with pytest.raises(ValueError, match="not the pinned file"):
        public.fetch_file("table.csv")
    (directory / "table.csv").write_bytes(CONTENT)
    assert public.fetch_file("table.csv") == directory / "table.csv"
