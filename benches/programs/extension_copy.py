"""Copies PostgreSQL tables into DuckDB with DuckDB's own extension: URL WAREHOUSE TABLE..."""

import sys
from importlib.resources import files

import duckdb


def main(url: str, address: str, *tables: str) -> None:
    package = files("duckdb_extension_postgres_scanner")
    extension = package / f"extensions/v{duckdb.__version__}/postgres_scanner.duckdb_extension"
    settings = {"autoinstall_known_extensions": False, "preserve_insertion_order": False}
    with duckdb.connect(address.removeprefix("duckdb:"), config=settings) as warehouse:
        # DuckDB refuses the file unless it carries its makers' signature.
        warehouse.load_extension(str(extension))
        warehouse.execute(f"ATTACH '{url}' AS source (TYPE postgres, READ_ONLY)")
        for table in tables:
            warehouse.execute(f"CREATE TABLE {table} AS FROM source.{table}")


if __name__ == "__main__":
    main(*sys.argv[1:])
