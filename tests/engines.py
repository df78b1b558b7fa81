"""Four SQL engines behind one interface. The servers run on loopback in a temporary directory."""

import os
import shutil
import socket
import sqlite3
import subprocess
import tempfile
import time
from contextlib import closing, contextmanager
from pathlib import Path

import pandas as pd
import pytest

SQL_TYPES = {"b": "BOOLEAN", "i": "BIGINT", "f": "DOUBLE PRECISION", "M": "TIMESTAMP"}
STARTUP_TIMEOUT = 120  # Seconds


class Engine:
    def __init__(self, dialect, connection):
        self.dialect = dialect
        self.cursor = connection.cursor()

    def create_table(self, rows, table="customers"):
        """Create or replace `table`, with the column types of the DataFrame `rows`."""
        quote = "`" if self.dialect == "mysql" else '"'
        table, *names = (quote + name.replace(quote, 2 * quote) + quote for name in [table, *rows])
        columns = [
            f"{name} {SQL_TYPES.get(dtype.kind, 'TEXT')}"
            for name, dtype in zip(names, rows.dtypes, strict=True)
        ]
        self.cursor.execute(f"DROP TABLE IF EXISTS {table}")
        self.cursor.execute(f"CREATE TABLE {table} ({', '.join(columns)})")

        rows = rows.astype(dict.fromkeys(rows.select_dtypes("datetime"), "str"))
        values = rows.astype(object).where(rows.notna(), None).to_numpy()
        placeholder = "?" if self.dialect in ("sqlite", "duckdb") else "%s"
        row_template = f"({', '.join([placeholder] * len(names))})"
        statement = f"INSERT INTO {table} VALUES {', '.join([row_template] * len(rows))}"
        self.cursor.execute(statement, values.ravel().tolist())

    def run_query(self, query):
        self.cursor.execute(query)
        rows = list(self.cursor.fetchall())
        return pd.DataFrame(rows, columns=[column[0] for column in self.cursor.description])


@contextmanager
def start_engine(dialect):
    if dialect in ("sqlite", "duckdb"):
        driver = sqlite3 if dialect == "sqlite" else pytest.importorskip("duckdb")
        with closing(driver.connect(":memory:")) as connection:
            yield Engine(dialect, connection)
        return

    driver = pytest.importorskip("psycopg" if dialect == "postgres" else "pymysql")
    configure = _configure_postgres if dialect == "postgres" else _configure_mariadb
    with socket.create_server(("127.0.0.1", 0)) as listener:
        port = listener.getsockname()[1]
    # Neither server runs as root.
    user = "nobody" if hasattr(os, "geteuid") and os.geteuid() == 0 else None

    with tempfile.TemporaryDirectory() as directory:
        install, serve, login = configure(directory, port)
        if user:
            shutil.chown(directory, user)
        subprocess.run(install, check=True, capture_output=True, user=user, cwd=directory)

        log_path = Path(directory, "log")
        with (
            log_path.open("w") as log,
            subprocess.Popen(serve, stdout=log, stderr=log, user=user, cwd=directory) as server,
        ):
            try:
                with _wait_for_connection(
                    driver, server, log_path, port=port, **login
                ) as connection:
                    engine = Engine(dialect, connection)
                    if dialect == "mysql":
                        engine.cursor.execute("CREATE DATABASE shop CHARACTER SET utf8mb4")
                        engine.cursor.execute("USE shop")
                    yield engine
            finally:
                server.terminate()


def _wait_for_connection(driver, server, log_path, **login):
    deadline = time.monotonic() + STARTUP_TIMEOUT
    while server.poll() is None and time.monotonic() < deadline:
        try:
            return driver.connect(host="127.0.0.1", autocommit=True, **login)
        except driver.OperationalError:
            time.sleep(0.1)
    pytest.fail(f"The server did not start: {log_path.read_text()}")


def _find_program(name):
    directories = [os.environ["PATH"], "/usr/sbin", *Path("/usr/lib/postgresql").glob("*/bin")]
    path = shutil.which(name, path=os.pathsep.join(map(str, directories)))
    return path or pytest.skip(f"{name} is not installed")


def _configure_postgres(directory, port):
    """Return the command that initializes the data, the one that serves it, and the login."""
    data = f"--pgdata={directory}/data"
    install = [_find_program("initdb"), data, "-Utest", "-Atrust", "-EUTF8", "--no-locale", "-N"]
    address = ["-h127.0.0.1", f"-p{port}", f"-k{directory}"]
    serve = [_find_program("postgres"), f"-D{directory}/data", *address, "-F", "--jit=off"]
    return install, serve, {"user": "test", "dbname": "postgres"}


def _configure_mariadb(directory, port):
    """Return the command that initializes the data, the one that serves it, and the login."""
    options = ["--no-defaults", f"--datadir={directory}/data", "--innodb-log-file-size=4M"]
    install = [
        _find_program("mariadb-install-db"),
        *options,
        "--skip-test-db",
        "--auth-root-authentication-method=normal",
    ]
    serve = [
        _find_program("mariadbd"),
        *options,
        "--bind-address=127.0.0.1",
        f"--port={port}",
        f"--socket={directory}/socket",
        f"--pid-file={directory}/pid",
    ]
    return install, serve, {"user": "root"}
