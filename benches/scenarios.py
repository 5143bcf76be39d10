"""What is measured, against whom, and what Waybill must reach."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path

from . import digests
from .contenders import (
    DLT,
    DLT_FOR_LARGE_TABLES,
    DLT_FOR_MANY_TABLES,
    DUCKDB_EXTENSION,
    EXTENSION,
    WAREHOUSE,
    Contender,
)
from .datasets import EVENTS, LINEITEM, SMALL_TABLES, Dataset, Source
from .processes import BenchError, Usage, measure

MEGABYTES_WITH_DUCKDB = 1000


@dataclass(frozen=True)
class Scenario:
    id: str
    name: str
    title: str
    dataset: Dataset
    # One contender's turn in an empty folder: any set-up, the timed work, and the check.
    turn: Callable[[Contender, Source, Path], Usage]
    peers: list[Contender]
    # For each of these peers, its time divided by Waybill's.
    must_reach: Mapping[str, float]
    goal: Mapping[str, float]
    memory_limit_megabytes: int = MEGABYTES_WITH_DUCKDB


def first_copy_to_duckdb(contender: Contender, source: Source, folder: Path) -> Usage:
    usage = measure([contender.program, *contender.arguments(source)], folder, contender.variables)
    copies = [contender.table_prefix + table for table in source.dataset.tables]
    found = digests.of_duckdb(folder / WAREHOUSE, copies, source.dataset.columns)
    for copy, digest, expected in zip(copies, found, source.digests, strict=True):
        if digest != expected:
            raise BenchError(f"{copy} has {digest}, but its source has {expected}")
    return usage


SCENARIOS = [
    Scenario(
        id="S1",
        name="lineitem",
        title="TPC-H lineitem, PostgreSQL to DuckDB",
        dataset=LINEITEM,
        turn=first_copy_to_duckdb,
        peers=[DLT_FOR_LARGE_TABLES, DUCKDB_EXTENSION],
        must_reach={DLT: 2.5},
        goal={DLT: 3, EXTENSION: 1},
    ),
    Scenario(
        id="S2",
        name="events",
        title="An application's events, PostgreSQL to DuckDB",
        dataset=EVENTS,
        turn=first_copy_to_duckdb,
        peers=[DLT_FOR_LARGE_TABLES, DUCKDB_EXTENSION],
        must_reach={DLT: 2.5},
        goal={DLT: 3.5},
    ),
    Scenario(
        id="S3",
        name="small-tables",
        title="200 small tables, PostgreSQL to DuckDB",
        dataset=SMALL_TABLES,
        turn=first_copy_to_duckdb,
        peers=[DLT_FOR_MANY_TABLES],
        must_reach={DLT: 4},
        goal={DLT: 8},
    ),
]
