"""SQL engines behind one interface. They store tables without the code under test."""

import os
import shutil
import subprocess
import tempfile
from contextlib import contextmanager
from pathlib import Path

import pyarrow as pa
import pytest


class DuckDB:
    dialect = "duckdb"

    def __init__(self, connection):
        self.connection = connection

    def store_table(self, table, name):
        self.connection.register("incoming", table)
        quoted = name.replace('"', '""')
        self.connection.execute(f'CREATE OR REPLACE TABLE "{quoted}" AS FROM incoming')
        return ("memory", "main", name)

    def run_query(self, query):
        result = self.connection.execute(query)
        return [column[0] for column in result.description], result.fetchall()


class Spark:
    dialect = "spark"

    def __init__(self, session):
        self.session = session

    def store_table(self, table, name):
        quoted = name.replace("`", "``")
        self.session.conf.set("spark.sql.variable.substitute", "false")  # for a name with ${x}
        self.session.createDataFrame(table).createOrReplaceGlobalTempView(f"`{quoted}`")
        self.session.conf.unset("spark.sql.variable.substitute")
        return ("global_temp", name)

    def run_query(self, query):
        result = self.session.sql(query)
        return result.columns, [tuple(row) for row in result.collect()]


class Postgres:
    dialect = "postgres"

    def __init__(self, connection):
        self.connection = connection

    def store_table(self, table, name):
        from psycopg import sql

        types = {"int64": "bigint", "int32": "int", "double": "float8", "float": "real"}
        types |= {"string": "text", "large_string": "text", "bool": "boolean"}
        columns = sql.SQL(", ").join(
            sql.Identifier(field.name)
            + sql.SQL(
                " numeric" if pa.types.is_decimal(field.type) else f" {types[str(field.type)]}"
            )
            for field in table.schema
        )
        target = sql.Identifier(name)
        create = sql.SQL("DROP TABLE IF EXISTS {0}; CREATE TABLE {0} ({1})")
        self.connection.execute(create.format(target, columns))
        with self.connection.cursor().copy(sql.SQL("COPY {} FROM STDIN").format(target)) as copy:
            for row in table.to_pylist():
                copy.write_row(list(row.values()))
        return ("public", name)

    def run_query(self, query):
        result = self.connection.execute(query)
        return [column.name for column in result.description], result.fetchall()


@contextmanager
def start_private_postgres():
    """Yield a connection to a new server that listens only on a Unix socket in its directory."""
    psycopg = pytest.importorskip("psycopg")
    installed = sorted(Path("/usr/lib/postgresql").glob("*/bin/initdb"))
    if not installed:
        pytest.skip("needs Debian's postgresql")
    # Not tmp_path: the server's user cannot access it, and a socket path must be short.
    with tempfile.TemporaryDirectory() as directory:
        user = "postgres" if os.geteuid() == 0 else None  # the server refuses to run as root
        if user:
            shutil.chown(directory, user)

        def run_program(program, *arguments):
            command = [installed[-1].with_name(program), "-D", f"{directory}/data", *arguments]
            subprocess.run(command, user=user, cwd=directory, check=True, stdout=subprocess.DEVNULL)

        run_program(
            "initdb", "-U", "tests", "-A", "trust", "-E", "UTF8", "--no-locale", "--no-sync"
        )
        options = (
            f"-k {directory} -p 5432 -c listen_addresses= -c fsync=off -c statement_timeout=60s"
        )
        run_program("pg_ctl", "-l", f"{directory}/log", "-o", options, "start")
        try:
            with psycopg.connect(
                host=directory, port=5432, user="tests", dbname="postgres", autocommit=True
            ) as connection:
                yield connection
        finally:
            run_program("pg_ctl", "-m", "immediate", "stop")
