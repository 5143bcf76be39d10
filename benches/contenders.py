"""How each tool is asked to copy a source into the DuckDB file `WAREHOUSE`."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from pathlib import Path

from .datasets import Source
from .processes import script

WAREHOUSE = "warehouse.duckdb"
WAYBILL = "waybill"
DLT = "dlt"
EXTENSION = "duckdb-extension"


@dataclass(frozen=True)
class Contender:
    name: str
    command: Callable[[Source], list[str]]
    # What stands before a source table's name in the warehouse.
    table_prefix: str = ""
    variables: Mapping[str, str] = field(default_factory=dict)


def waybill(binary: Path) -> Contender:
    def command(source: Source) -> list[str]:
        route = ["--from", source.url, "--to", f"duckdb:{WAREHOUSE}"]
        return [str(binary), "sync", *route, "--name", "bench", "--table", source.dataset.pattern]

    return Contender(WAYBILL, command, "bench_")


def _copy_script(name: str, *options: str) -> Callable[[Source], list[str]]:
    return lambda source: [*script(name), *options, source.url, WAREHOUSE, *source.dataset.tables]


def _dlt(backend: str, **variables: str) -> Contender:
    variables["RUNTIME__DLTHUB_TELEMETRY"] = "false"
    return Contender(DLT, _copy_script("dlt_copy", backend), "copied.", variables)


DLT_FOR_LARGE_TABLES = _dlt("connectorx")
DLT_FOR_MANY_TABLES = _dlt("pyarrow", EXTRACT__NEXT_ITEM_MODE="fifo")
DUCKDB_EXTENSION = Contender(EXTENSION, _copy_script("extension_copy"))
