"""Copies PostgreSQL tables into DuckDB or PostgreSQL with dlt."""

import argparse
from typing import Any

import dlt
from dlt.sources.sql_database import sql_database


def destination(address: str) -> Any:
    if not address.startswith("duckdb:"):
        return dlt.destinations.postgres(address)
    from dlt.destinations.impl.duckdb.configuration import DuckDbCredentials

    settings = {"autoinstall_known_extensions": False}
    file = address.removeprefix("duckdb:")
    return dlt.destinations.duckdb(DuckDbCredentials(file, global_config=settings))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--backend", required=True)
    parser.add_argument("--files", default="parquet", help="the format of the loader files")
    parser.add_argument("--cursor", help="append the rows beyond this column's last value")
    parser.add_argument("url")
    parser.add_argument("warehouse")
    parser.add_argument("tables", nargs="+")
    options = parser.parse_args()

    source = sql_database(
        options.url.replace("postgres://", "postgresql+psycopg2://"),
        table_names=options.tables,
        backend=options.backend,
        backend_kwargs={"return_type": "arrow_stream"} if options.backend == "connectorx" else None,
    )
    if options.cursor:
        for table in source.resources.values():
            # An open range spares reading the last row again, and telling that it is not new.
            table.apply_hints(
                incremental=dlt.sources.incremental(options.cursor, range_start="open")
            )
    pipeline = dlt.pipeline(
        "bench", destination=destination(options.warehouse), dataset_name="copied"
    )
    disposition = "append" if options.cursor else "replace"
    pipeline.run(source, loader_file_format=options.files, write_disposition=disposition)


if __name__ == "__main__":
    main()
