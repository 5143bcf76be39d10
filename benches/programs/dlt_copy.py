"""Copies PostgreSQL tables into a DuckDB file with dlt: BACKEND URL FILE TABLE..."""

import sys

import dlt
from dlt.destinations.impl.duckdb.configuration import DuckDbCredentials
from dlt.sources.sql_database import sql_database


def main(backend: str, url: str, file: str, *tables: str) -> None:
    source = sql_database(
        url.replace("postgres://", "postgresql+psycopg2://"),
        table_names=list(tables),
        backend=backend,
        backend_kwargs={"return_type": "arrow_stream"} if backend == "connectorx" else None,
    )
    credentials = DuckDbCredentials(file, global_config={"autoinstall_known_extensions": False})
    pipeline = dlt.pipeline(
        "bench", destination=dlt.destinations.duckdb(credentials), dataset_name="copied"
    )
    pipeline.run(source, loader_file_format="parquet", write_disposition="replace")


if __name__ == "__main__":
    main(*sys.argv[1:])
