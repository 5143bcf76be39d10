"""Compares every value of a source with its copy: compare.py SOURCE WAREHOUSE PREFIX.

It shares nothing with Waybill's decoders. PostgreSQL is read as the server's own text, SQLite
through Python's module, and the warehouse with DuckDB 1.x.
"""

import json
import re
import sqlite3
import struct
import sys
from collections import Counter
from collections.abc import Callable, Iterator
from decimal import Decimal
from functools import partial
from typing import Any

import duckdb
import psycopg

Row = tuple[Any, ...]
Table = tuple[str, list[str], Callable[[list[str]], list[Row]]]

# Waybill's own columns, which end a table.
OWN = ["_wb_scope", "_wb_synced_at", "_wb_origin"]


def quote(name: str) -> str:
    return '"' + name.replace('"', '""') + '"'


def postgres_tables(url: str) -> Iterator[Table]:
    connection = psycopg.connect(url, autocommit=True)
    connection.execute("SET TimeZone = 'UTC'; SET DateStyle = ISO; SET extra_float_digits = 3")
    listing = """
        SELECT nspname, relname, relispopulated, array_agg(attname::text ORDER BY attnum),
               array_agg(t.typcategory = 'A' ORDER BY attnum)
        FROM pg_class c JOIN pg_namespace n ON n.oid = relnamespace
        JOIN pg_attribute ON attrelid = c.oid AND attnum > 0 AND NOT attisdropped
        JOIN pg_type t ON t.oid = atttypid
        WHERE relkind IN ('r', 'p', 'm') AND NOT relispartition
          AND nspname !~ '^(pg_|information_schema)'
        GROUP BY 1, 2, 3"""
    for schema, table, populated, columns, arrays in connection.execute(listing).fetchall():
        relation = f"{quote(schema)}.{quote(table)}" if populated else None
        read = partial(postgres_rows, connection, relation, columns, arrays)
        yield (table if schema == "public" else f"{schema}_{table}"), columns, read


def postgres_rows(
    connection: Any, relation: str | None, columns: list[str], arrays: list[bool], types: list[str]
) -> list[Row]:
    if relation is None:
        return []
    values = ", ".join(map(postgres_value, map(quote, columns), arrays, types))
    with connection.cursor().copy(f"COPY (SELECT {values} FROM {relation}) TO STDOUT") as copy:
        return list(copy.rows())


def postgres_value(column: str, is_array: bool, copied_as: str) -> str:
    if is_array:
        return f"to_json({column})"
    if copied_as == "INTERVAL":
        return interval_fields(column, "(extract(second FROM {0}) * 1000000)::bigint")
    return column


def interval_fields(column: str, micros: str) -> str:
    fields = [
        f"extract({unit} FROM {column})" for unit in ("year", "month", "day", "hour", "minute")
    ]
    return " || ' ' || ".join([*fields, micros.format(column)])


def sqlite_tables(path: str) -> Iterator[Table]:
    connection = sqlite3.connect(f"file:{path}?mode=ro", uri=True)
    listing = "SELECT name FROM sqlite_master WHERE type = 'table' AND name NOT GLOB 'sqlite_*'"
    for (table,) in connection.execute(listing).fetchall():
        cursor = connection.execute(f"SELECT * FROM {quote(table)}")
        columns = [column[0] for column in cursor.description]
        yield table, columns, partial(sqlite_rows, cursor)


def sqlite_rows(cursor: sqlite3.Cursor, _types: list[str]) -> list[Row]:
    return cursor.fetchall()


def warehouse_value(column: str, sql_type: str) -> str:
    if sql_type == "INTERVAL":
        return interval_fields(column, "extract(microsecond FROM {0})")
    if sql_type == "TIMESTAMP WITH TIME ZONE":
        # DuckDB prints this type through floating-point milliseconds, which rounds far years.
        in_utc = f"make_timestamp(epoch_us({column})) || '+00'"
        return f"CASE WHEN isfinite({column}) THEN {in_utc} ELSE {column}::VARCHAR END"
    return column if sql_type in ("BLOB", "FLOAT", "DOUBLE") else f"{column}::VARCHAR"


def normal(value: Any, sql_type: str) -> Any:
    """One form for a value, however either side spells it."""
    if value is None:
        return None
    match re.sub(r"\(.*", "", sql_type).split()[0]:
        case "BOOLEAN":
            return {"t": True, "true": True, 1: True, "f": False, "false": False, 0: False}[value]
        case "SMALLINT" | "INTEGER" | "BIGINT" | "DECIMAL":
            return Decimal(str(value))
        case "FLOAT" | "DOUBLE" as kind:
            return (
                struct.pack(kind[0].lower(), float(value)) if str(value).lower() != "nan" else "nan"
            )
        case "BLOB":
            return value if isinstance(value, bytes) else bytes.fromhex(value[2:])
        case "JSON":
            return repr(json.loads(value, parse_float=str, object_pairs_hook=tuple))
        case "DATE" | "TIMESTAMP":
            return re.sub(r" \(?BC\)?", "", value), "BC" in value
        case _:
            return value


def main(source: str, warehouse_path: str, prefix: str) -> None:
    assert duckdb.__version__.startswith("1."), duckdb.__version__
    warehouse = duckdb.connect(
        warehouse_path, read_only=True, config={"autoinstall_known_extensions": False}
    )
    warehouse.execute("SET TimeZone = 'UTC'")
    is_sqlite = source.startswith("sqlite:")
    tables = rows = values = 0
    for name, columns, read in sqlite_tables(source[7:]) if is_sqlite else postgres_tables(source):
        table = f"{prefix}_{name}"
        described = warehouse.execute(f"DESCRIBE {table}").fetchall()
        names, types = [c[0] for c in described], [c[1] for c in described[: -len(OWN)]]
        if names != [*(re.sub(r"\W", "_", c) for c in columns), *OWN]:
            sys.exit(f"{table} has the columns {names}, not {columns}")
        selected = ", ".join(map(warehouse_value, map(quote, names), types))
        copied = warehouse.execute(f"SELECT {selected} FROM {table}").fetchall()
        theirs, ours = (
            Counter(tuple(map(normal, row, types)) for row in side)
            for side in (read(types), copied)
        )
        if theirs != ours:
            missing, extra = list(theirs - ours)[:2], list(ours - theirs)[:2]
            sys.exit(f"{table} differs\nonly in the source: {missing}\nonly in the copy: {extra}")
        tables, rows, values = tables + 1, rows + len(copied), values + len(copied) * len(types)
    print(f"{tables} tables, {rows} rows, {values} values: all equal")


if __name__ == "__main__":
    main(*sys.argv[1:])
