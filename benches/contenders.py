"""How each tool is asked to copy a source into the DuckDB file `WAREHOUSE`."""

import sys
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path

from .datasets import Source
from .processes import python_with, script

WAREHOUSE = "warehouse.duckdb"
WAYBILL = "waybill"
DLT = "dlt"
EXTENSION = "duckdb-extension"


@dataclass(frozen=True)
class Contender:
    name: str
    arguments: Callable[[Source], list[str]]
    # What stands before a source table's name in the warehouse.
    table_prefix: str = ""
    variables: Mapping[str, str] = field(default_factory=dict)
    program: str = sys.executable
    # Names the requirements of a peer that cannot share a Python environment with the others.
    own_requirements: str | None = None

    def installed(self, cache: Path) -> "Contender":
        if self.own_requirements is None:
            return self
        return replace(self, program=python_with(self.own_requirements, cache))


def waybill(binary: Path) -> Contender:
    def arguments(source: Source) -> list[str]:
        route = ["--from", source.url, "--to", f"duckdb:{WAREHOUSE}"]
        return ["sync", *route, "--name", "bench", "--table", source.dataset.pattern]

    return Contender(WAYBILL, arguments, "bench_", program=str(binary))


def _copy_script(name: str, *options: str) -> Callable[[Source], list[str]]:
    return lambda source: [script(name), *options, source.url, WAREHOUSE, *source.dataset.tables]


def _dlt(backend: str, **variables: str) -> Contender:
    variables["RUNTIME__DLTHUB_TELEMETRY"] = "false"
    # For root, dlt would keep its state in /var/dlt and carry it from turn to turn.
    variables["DLT_DATA_DIR"] = "dlt"
    return Contender(DLT, _copy_script("dlt_copy", backend), "copied.", variables)


DLT_FOR_LARGE_TABLES = _dlt("connectorx")
DLT_FOR_MANY_TABLES = _dlt("pyarrow", EXTRACT__NEXT_ITEM_MODE="fifo")
DUCKDB_EXTENSION = Contender(
    EXTENSION, _copy_script("extension_copy"), own_requirements="bench-extension"
)
