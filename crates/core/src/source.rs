//! What a connector implements to be read from.
//!
//! A read has two stages. [`Source::open`] fixes *what* is read and cuts it into slices; the engine
//! then reads the slices, several at a time. A database opens a snapshot and gives ranges of it, a
//! folder gives a slice a file, and a paged API gives one slice with an origin for each call.

use std::borrow::Cow;

use arrow::array::ArrayRef;
use async_trait::async_trait;

use crate::{Error, Result, Shape, SourceIdentity, Table, TableId, settings::TableSettings};

/// A source starts a new batch once it has this many bytes.
pub const BATCH_BYTES: usize = 4 << 20;

/// All that a source offers.
#[derive(Clone, Debug)]
pub struct Catalog {
    /// Which source this is.
    pub identity: SourceIdentity,
    /// The schema that a [`TableId`] with none is in.
    pub default_schema: Option<String>,
    /// Its tables, readable or not, in order of name.
    pub tables: Vec<Table>,
}

/// One table to be read.
#[derive(Clone, Debug)]
pub struct ReadRequest {
    /// The table, as [`Source::discover`] named it.
    pub table: TableId,
    /// Which of its columns and rows.
    pub settings: TableSettings,
}

/// A system that rows are read from. No method changes it.
///
/// The engine cancels by dropping a future, and retries what [`Error::is_passing`].
#[async_trait]
pub trait Source: Send + Sync {
    /// Lists the tables, without reading their rows.
    async fn discover(&self) -> Result<Catalog>;

    /// Finds all that would stop these tables from being read, without reading them.
    async fn check(&self, requests: &[ReadRequest]) -> Result<Vec<(TableId, Error)>>;

    /// Starts a read of the table as it is at one moment. Its columns are looked up again at that
    /// moment, and chosen with [`TableSettings::shape`].
    async fn open(&self, request: &ReadRequest) -> Result<Box<dyn Reading>>;

    /// How many slices may be in progress at once, across all readings. No more readings than that are open.
    fn concurrency(&self) -> usize;
}

/// A read in progress. Dropping it releases whatever it holds in the source.
#[async_trait]
pub trait Reading: Send + Sync {
    /// The columns of every batch.
    fn shape(&self) -> &Shape;

    /// The source's guess, for progress reports.
    fn estimated_rows(&self) -> Option<u64>;

    /// How many slices there are. Together they hold every row once.
    fn slices(&self) -> usize;

    /// Writes one slice's rows to `sink`. Each slice is read once, in any order. An error spoils the
    /// whole reading.
    async fn read(&self, slice: usize, sink: &mut dyn Sink) -> Result<()>;
}

/// Takes a slice's rows.
#[async_trait]
pub trait Sink: Send {
    /// Names the request that gives the rows from here on. It must hold no secret.
    fn origin(&mut self, request: String);

    /// Takes a batch of about [`BATCH_BYTES`] or less. Nothing is durable on return.
    async fn write(&mut self, batch: Batch) -> Result<()>;
}

/// Some rows.
#[derive(Clone, Debug, Default)]
pub struct Batch {
    /// An array for each column of the [`Shape`], of its [`LogicalType::arrow`](crate::LogicalType::arrow) type.
    pub columns: Vec<ArrayRef>,
    /// How many rows there are. A table may have rows and no column.
    pub rows: usize,
    /// The values that their array cannot hold, in any order. The array has NULL in their place.
    pub odd_values: Vec<OddValue>,
}

/// A value that its column's Arrow type cannot hold.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct OddValue {
    /// Its row in the batch or part.
    pub row: usize,
    /// Its column's place in the [`Shape`].
    pub column: usize,
    /// What is odd about it.
    pub oddity: Oddity,
    /// The value in the source's own spelling.
    pub text: Cow<'static, str>,
}

/// Why Arrow cannot hold a value.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Oddity {
    /// Greater or later than everything.
    Infinity,
    /// Less or earlier than everything.
    NegativeInfinity,
    /// A NaN decimal, or a value beyond the type's range.
    OutOfRange,
    /// Text that is not valid Unicode. Its spelling escapes what is not.
    Malformed,
}
