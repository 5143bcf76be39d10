"""Prints the one value that each line of SQL on standard input gives: FILE read|write"""

import sys

import duckdb


def main(file: str, access: str) -> None:
    settings = {"autoinstall_known_extensions": False}
    with duckdb.connect(file, read_only=access == "read", config=settings) as warehouse:
        warehouse.execute("SET enable_progress_bar = false")
        for query in sys.stdin:
            [(value,)] = warehouse.execute(query).fetchall()
            print(value)


if __name__ == "__main__":
    main(*sys.argv[1:])
