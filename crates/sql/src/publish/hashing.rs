//! Replaces the values that a table already has with their hashes.
//!
//! The key never reaches the warehouse, and the values never reach a file or a statement: they are numbered there,
//! read a page at a time, and only numbers and hashes go back.

use async_trait::async_trait;
use waybill_core::{
    LogicalType, Result,
    destination::{ColumnHasher, Field},
    source::{Batch, Sink},
};

use super::Publication;
use crate::{LiveTable, Scan, dialect::list};

const PAGE_VALUES: u64 = 100_000;
const ROWS_PER_INSERT: usize = 5_000;

impl Publication<'_> {
    /// Works out the hashes, and returns the statements that put them in once their columns are text.
    pub(super) async fn prepare_hashes(&self, live: &LiveTable) -> Result<Vec<String>> {
        let (ledger, session, dialect) = (self.ledger, self.ledger.session, self.ledger.dialect());
        let hashed = self.load.commit.evolution.hashed.iter();
        let hashed: Vec<_> =
            hashed.filter_map(|(field, hasher)| Some((field, hasher, self.source_of(live, &field.name)?))).collect();
        if hashed.is_empty() {
            return Ok(Vec::new());
        }
        let (tables, table) = (self.staging.hashing(), dialect.table(&self.state.table));
        let [clear, hashes] = tables.each_ref().map(|table| dialect.table(table));
        let value_name = |at: usize| ledger.capabilities.folding.apply(&format!("value_{at}"));

        // A row of `clear` has a value of one column, in its own type and as the text that it is about to become.
        let values_of = |at: usize| {
            let (field, _, column) = hashed[at];
            let name = dialect.name(&column.name);
            let text = dialect.widened(&name, column, &Field::new(&field.name, LogicalType::Text));
            let place = |(other, (.., column)): (usize, &(_, _, &crate::LiveColumn))| {
                let value = if other == at { name.clone() } else { format!("CAST(NULL AS {})", column.sql_type) };
                format!("{value} AS {}", value_name(other))
            };
            format!(
                "SELECT {at} AS place, {text} AS spelled, {}, row_number() OVER (PARTITION BY {text}) AS nth \
                 FROM {table} WHERE {name} IS NOT NULL",
                list(hashed.iter().enumerate().map(place))
            )
        };
        let values = (0..hashed.len()).map(values_of).collect::<Vec<_>>().join(" UNION ALL ");
        // With no transactions it may be there from an earlier attempt, which may have hashed the table since.
        let number = format!(
            "CREATE TABLE IF NOT EXISTS {clear} AS SELECT row_number() OVER () AS id, found.* FROM ({values}) found \
             WHERE nth = 1"
        );
        let hash_columns = [("id", LogicalType::Int64), ("hash", LogicalType::Text)];
        let create = ledger.create_if_absent(&tables[1], &hash_columns, "");
        session.execute_all(vec![number, ledger.drop_table(&tables[1]), create]).await?;

        let (count, mut statements) = (ledger.count(&clear, "1 = 1").await?, Vec::new());
        for (at, (field, hasher, _)) in hashed.iter().enumerate() {
            let columns = &[Field { name: value_name(at), ..(*field).clone() }];
            for first in (1..=count).step_by(PAGE_VALUES as usize) {
                let condition = &format!("place = {at} AND id >= {first} AND id < {}", first + PAGE_VALUES);
                let mut page = Page { hasher, ty: field.ty, rows: Vec::new() };
                session.scan(Scan { table: &tables[0], columns, scope: "id", condition }, &mut page).await?;
                let insert = |rows: &[String]| format!("INSERT INTO {hashes} VALUES {}", rows.join(", "));
                session.execute_all(page.rows.chunks(ROWS_PER_INSERT).map(insert).collect()).await?;
            }
            let name = dialect.name(&field.name);
            statements.push(format!(
                "UPDATE {table} AS t SET {name} = known.hash FROM (SELECT spelled, hash FROM {clear} c JOIN {hashes} h \
                 ON h.id = c.id WHERE place = {at}) known WHERE t.{name} = known.spelled"
            ));
        }
        statements.extend(tables.iter().filter(|_| dialect.has_transactions()).map(|table| ledger.drop_table(table)));
        Ok(statements)
    }
}

/// Turns numbered values into rows of numbers and hashes, in SQL.
struct Page<'a> {
    hasher: &'a ColumnHasher,
    ty: LogicalType,
    rows: Vec<String>,
}

#[async_trait]
impl Sink for Page<'_> {
    fn origin(&mut self, _: String) {}

    async fn write(&mut self, batch: Batch) -> Result<()> {
        let (ids, hashes) = (batch.scopes.iter().flat_map(|ids| ids.values()), self.hasher.0(&batch, self.ty)?);
        let row = |(id, hash): (_, Option<String>)| {
            format!("({id}, {})", hash.map_or("NULL".to_owned(), |hex| format!("'{hex}'")))
        };
        self.rows.extend(ids.zip(hashes).map(row));
        Ok(())
    }
}
