"""A table's row count and checksum, in SQL that PostgreSQL and DuckDB answer alike."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Literal

Dialect = Literal["postgres", "duckdb"]

# Each source type as text that does not depend on the type that a tool chose for its copy.
_COMMON = {
    "boolean": "{}::int",
    "numeric": "{}::decimal(18, 6)",
    # The generated floats are multiples of 2^-53, so this keeps every bit.
    "float8": "({}::float8 * 9007199254740992)::bigint",
    "jsonb": "replace({}::text, ' ', '')",
}
_SPELLINGS = {
    "postgres": {**_COMMON, "timestamptz": "(extract(epoch FROM {}) * 1000000)::bigint"},
    "duckdb": {**_COMMON, "timestamptz": "epoch_us({})"},
}
_HEX_TO_INTEGER = {"postgres": "('x' || {})::bit(60)::bigint", "duckdb": "('0x' || {})::bigint"}


@dataclass(frozen=True)
class Digest:
    rows: int
    checksum: int

    @staticmethod
    def parse(answer: str) -> "Digest":
        """Reads what `query` gives. The sum of no rows is empty."""
        rows, _, checksum = answer.partition(" rows with checksum")
        return Digest(int(rows), int(checksum.strip() or 0))

    def replacing(self, old: "Digest", new: "Digest") -> "Digest":
        return Digest(self.rows - old.rows + new.rows, self.checksum - old.checksum + new.checksum)


def query(dialect: Dialect, table: str, columns: Mapping[str, str]) -> str:
    """Sums a hash of each whole row, so a value that is wrong, or in the wrong row, shows."""
    values = (
        _SPELLINGS[dialect].get(declaration.partition("(")[0], "{}").format(name)
        for name, declaration in columns.items()
    )
    row = ", ".join(f"coalesce(({value})::text, '<null>')" for value in values)
    row_hash = _HEX_TO_INTEGER[dialect].format(f"left(md5(concat_ws('|', {row})), 15)")
    return f"SELECT concat(count(*), ' rows with checksum ', sum({row_hash})) FROM {table}"
