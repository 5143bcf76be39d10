mod csv;
mod json;
mod table;

use std::io::{self, Write};

use clap::ValueEnum;
use tokio_util::sync::CancellationToken;
use waybill_core::{
    Context, Error, Result,
    destination::{QuerySink, ValueKind},
};
use waybill_project::Warehouse;

use crate::{
    answer::{Answer, Outcome},
    session::Session,
    target,
    terminal::Stdout,
};

#[derive(clap::Args)]
pub struct Args {
    /// The SQL, in the destination's own dialect
    #[arg(allow_hyphen_values = true)]
    query: String,
    /// The destination's address, or its name in the project file
    #[arg(long, value_name = "URL")]
    to: Option<String>,
    /// How to print the result [default: table]
    #[arg(long, value_enum)]
    format: Option<Format>,
    /// In CSV, leave text that a spreadsheet would run as a formula just as it is
    #[arg(long)]
    raw: bool,
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
enum Format {
    Table,
    Csv,
    Json,
}

/// Writes a result as it arrives.
trait Printer: Send {
    fn columns(&mut self, out: &mut dyn Write, columns: Vec<(String, ValueKind)>) -> io::Result<()>;
    fn row(&mut self, out: &mut dyn Write, values: &[Option<&str>]) -> io::Result<()>;
    fn end(&mut self, out: &mut dyn Write) -> io::Result<()>;
}

struct Sink {
    printer: Box<dyn Printer>,
    out: Stdout,
    cancel: CancellationToken,
    /// Held back until there is a row, so that a query that fails early prints only its error.
    columns: Option<Vec<(String, ValueKind)>>,
    has_printed: bool,
}

impl Sink {
    fn begin(&mut self) -> io::Result<()> {
        self.has_printed = true;
        self.columns.take().map_or(Ok(()), |columns| self.printer.columns(&mut self.out, columns))
    }
}

impl QuerySink for Sink {
    fn columns(&mut self, columns: Vec<(String, ValueKind)>) -> Result<()> {
        self.columns = Some(columns);
        Ok(())
    }

    fn row(&mut self, values: &[Option<&str>]) -> Result<()> {
        if self.cancel.is_cancelled() {
            return Err(Session::stopped());
        }
        self.begin().and_then(|()| self.printer.row(&mut self.out, values)).context("cannot write to stdout")
    }
}

pub async fn run(session: &Session, args: &Args) -> Outcome {
    if session.as_json && args.format.is_some_and(|format| format != Format::Json) {
        return Err(Error::usage("--json and --format ask for different things")
            .with_remedy("Keep one of them.")
            .into());
    }
    if args.query.trim().is_empty() {
        return Err(Error::usage("the query is empty")
            .with_remedy("Try `waybill sql 'SELECT table_name FROM information_schema.tables'`.")
            .into());
    }
    let printer: Box<dyn Printer> = match args.format {
        _ if session.as_json => Box::new(json::Json::default()),
        Some(Format::Json) => Box::new(json::Json::default()),
        Some(Format::Csv) => Box::new(csv::Csv::new(args.raw)),
        Some(Format::Table) | None => Box::new(table::Table::default()),
    };
    stream(session, &target::warehouse(&session.project, args.to.as_deref())?, &args.query, printer).await
}

async fn stream(session: &Session, warehouse: &Warehouse, query: &str, printer: Box<dyn Printer>) -> Outcome {
    let mut sink =
        Sink { printer, out: Stdout::new(), cancel: session.cancel.clone(), columns: None, has_printed: false };
    let ran = session.with_destination(warehouse, async |destination| destination.query(query, &mut sink).await);
    let error = ran.await.err().filter(|_| !sink.out.is_closed());
    if let Some(error) = error.clone().filter(|_| !sink.has_printed) {
        return Err(error.into());
    }
    let ended = sink.begin().and_then(|()| sink.printer.end(&mut sink.out));
    let unwritten = sink.out.finish(ended).err();
    Ok(Answer::default().with_errors(Vec::from_iter(error.or(unwritten))))
}
