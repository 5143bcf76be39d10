use std::path::PathBuf;

use waybill_core::{LogicalType, TableName, destination::Field};
use waybill_sql::Dialect;

pub(crate) const DEFAULT_SCHEMA: &str = "main";

pub(crate) struct DuckDialect {
    /// DuckDB names the database after its file. Every schema is qualified with it, since `shop.orders`
    /// is ambiguous in `shop.duckdb`.
    pub database: String,
}

impl Dialect for DuckDialect {
    fn has_transactions(&self) -> bool {
        true
    }

    fn type_name(&self, ty: LogicalType) -> String {
        let name = match ty {
            LogicalType::Boolean => "BOOLEAN",
            LogicalType::Int16 => "SMALLINT",
            LogicalType::Int32 => "INTEGER",
            LogicalType::Int64 => "BIGINT",
            LogicalType::Float32 => "FLOAT",
            LogicalType::Float64 => "DOUBLE",
            LogicalType::Decimal { precision, scale } => {
                return format!("DECIMAL({precision},{scale})");
            }
            LogicalType::Text => "VARCHAR",
            LogicalType::Bytes => "BLOB",
            LogicalType::Date => "DATE",
            LogicalType::Time => "TIME",
            LogicalType::Timestamp => "TIMESTAMP",
            LogicalType::TimestampTz => "TIMESTAMP WITH TIME ZONE",
            LogicalType::Interval => "INTERVAL",
            LogicalType::Uuid => "UUID",
            LogicalType::Json => "JSON",
        };
        name.to_owned()
    }

    fn schema(&self, schema: &str) -> String {
        format!("{}.{}", self.name(&self.database), self.name(schema))
    }

    fn table(&self, table: &TableName) -> String {
        format!("{}.{}", self.schema(table.schema.as_deref().unwrap_or(DEFAULT_SCHEMA)), self.name(&table.name))
    }

    /// DuckDB's own choice, a dictionary with FSST, is no smaller for such text and slower to write: ten
    /// times slower for values of 10 kB.
    fn bulky_column_options(&self) -> &'static str {
        " USING COMPRESSION zstd"
    }
}

impl DuckDialect {
    /// Appends Parquet files, taking their columns by position.
    pub fn load(&self, table: &TableName, columns: &[Field], files: &[PathBuf]) -> String {
        let files: Vec<_> = files.iter().map(|file| self.text(&without_wildcards(&file.to_string_lossy()))).collect();
        // A folder named `a=b` would otherwise become a column.
        let rows = format!("read_parquet([{}], hive_partitioning = false)", files.join(", "));
        if columns.iter().all(|column| column.ty != LogicalType::Interval) {
            return format!("INSERT INTO {} FROM {rows}", self.table(table));
        }
        let value = |(at, column): (usize, &Field)| match column.ty {
            LogicalType::Interval => {
                format!("to_months((#{at}).months) + to_days((#{at}).days) + to_microseconds((#{at}).micros)")
            }
            _ => format!("#{at}"),
        };
        let values: Vec<_> = (1..).zip(columns).map(value).collect();
        format!("INSERT INTO {} SELECT {} FROM {rows}", self.table(table), values.join(", "))
    }
}

/// DuckDB takes every path as a pattern.
fn without_wildcards(path: &str) -> String {
    path.chars().map(|c| if matches!(c, '*' | '?' | '[') { format!("[{c}]") } else { c.into() }).collect()
}
