use jiff::Timestamp;
use waybill_core::{LogicalType, TableName};

/// How a warehouse spells SQL. The defaults are the standard's.
///
/// Users' names and text enter a statement only through [`name`](Self::name),
/// [`table`](Self::table) and [`text`](Self::text).
pub trait Dialect: Send + Sync {
    /// Whether schema changes and loads can share a transaction. If not, every step is made
    /// repeatable instead, and the lane's state moves after it.
    fn has_transactions(&self) -> bool;

    /// The warehouse's type, spelled as [`LiveColumn::sql_type`](crate::LiveColumn::sql_type) reports it.
    fn type_name(&self, ty: LogicalType) -> String;

    /// A quoted identifier.
    fn name(&self, name: &str) -> String {
        format!("\"{}\"", name.replace('"', "\"\""))
    }

    /// A quoted schema.
    fn schema(&self, schema: &str) -> String {
        self.name(schema)
    }

    /// A quoted table.
    fn table(&self, table: &TableName) -> String {
        match &table.schema {
            Some(schema) => format!("{}.{}", self.schema(schema), self.name(&table.name)),
            None => self.name(&table.name),
        }
    }

    /// A text literal.
    fn text(&self, text: &str) -> String {
        format!("'{}'", text.replace('\'', "''"))
    }

    /// A literal of the type for [`LogicalType::TimestampTz`].
    fn timestamp(&self, at: Timestamp) -> String {
        format!("CAST('{at:.6}' AS {})", self.type_name(LogicalType::TimestampTz))
    }

    /// What follows the definition of a column that holds much long or varied text.
    fn bulky_column_options(&self) -> &'static str {
        ""
    }

    /// Makes a table with a comment on its last column. `columns` are whole definitions.
    fn create_marked(&self, table: &TableName, columns: &[String], last_column: &str, comment: &str) -> Vec<String> {
        let create = format!("CREATE TABLE {} ({})", self.table(table), columns.join(", "));
        vec![create, self.comment_on_column(table, last_column, comment)]
    }

    /// Sets a column's comment.
    fn comment_on_column(&self, table: &TableName, column: &str, comment: &str) -> String {
        format!("COMMENT ON COLUMN {}.{} IS {}", self.table(table), self.name(column), self.text(comment))
    }

    /// Changes the type of a column whose values are about to be replaced, so they need not survive.
    fn change_type(&self, table: &TableName, column: &str, sql_type: &str) -> Vec<String> {
        vec![format!("ALTER TABLE {} ALTER COLUMN {} SET DATA TYPE {sql_type}", self.table(table), self.name(column))]
    }

    /// Makes `from`'s rows the only rows of `table`. With no transactions, this must be atomic by itself.
    fn overwrite(&self, table: &TableName, from: &TableName, columns: &str) -> Vec<String> {
        let (table, from) = (self.table(table), self.table(from));
        vec![format!("DELETE FROM {table}"), format!("INSERT INTO {table} ({columns}) SELECT {columns} FROM {from}")]
    }
}

/// Items with commas between them.
pub(crate) fn list(items: impl IntoIterator<Item = String>) -> String {
    items.into_iter().collect::<Vec<_>>().join(", ")
}

/// Definitions of columns, as `CREATE TABLE` takes them.
pub(crate) fn definitions(dialect: &dyn Dialect, columns: &[(String, LogicalType)]) -> Vec<String> {
    columns.iter().map(|(name, ty)| format!("{} {}", dialect.name(name), dialect.type_name(*ty))).collect()
}
