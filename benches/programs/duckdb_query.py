"""Prints the one value that each line of SQL on standard input gives in a DuckDB file: FILE"""

import sys

import duckdb


def main(file: str) -> None:
    settings = {"autoinstall_known_extensions": False}
    with duckdb.connect(file, read_only=True, config=settings) as warehouse:
        warehouse.execute("SET enable_progress_bar = false")
        for query in sys.stdin:
            [(value,)] = warehouse.execute(query).fetchall()
            print(value)


if __name__ == "__main__":
    main(*sys.argv[1:])
