//! What the server's refusal of a write means to a user. A row's value never gets through.

use std::io;

use postgres_protocol::message::backend::ErrorFields;
use tokio_postgres::{error::SqlState, fallible_iterator::FallibleIterator};
use waybill_core::{Error, ErrorKind};

use crate::failure::{Failure, Refusal};

pub const MUST_BE_WRITABLE: &str = "Give the address of the primary, and a login for which \
     `default_transaction_read_only` is off. Some hosts turn that on when the disk is full.";
pub const USE_UTF8: &str = "Make the warehouse's database with ENCODING 'UTF8'.";

/// The result of a conversation with the warehouse.
pub type Answer<T> = Result<T, Trouble>;

pub enum Trouble {
    /// The server said no.
    Refused(Box<Report>),
    /// Anything else, already in a user's terms.
    Other(Error),
}

/// All that the server says of an error. Its message, detail and context may quote a row.
#[derive(Default)]
pub struct Report {
    pub code: String,
    pub message: String,
    pub hint: String,
    pub context: String,
    detail: String,
    /// The server's function that raised it.
    routine: String,
    schema: String,
    table: String,
    column: String,
    constraint: String,
}

impl Report {
    pub fn parse(mut fields: ErrorFields<'_>) -> io::Result<Self> {
        let mut report = Self::default();
        while let Some(field) = fields.next()? {
            let place = match field.type_() {
                b'C' => &mut report.code,
                b'M' => &mut report.message,
                b'H' => &mut report.hint,
                b'W' => &mut report.context,
                b'D' => &mut report.detail,
                b'R' => &mut report.routine,
                b's' => &mut report.schema,
                b't' => &mut report.table,
                b'c' => &mut report.column,
                b'n' => &mut report.constraint,
                _ => continue,
            };
            *place = String::from_utf8_lossy(field.value_bytes()).into_owned();
        }
        Ok(report)
    }

    fn explain(self) -> Error {
        let (code, message) = (&*self.code, &*self.message);
        let failed = |message: &str, remedy: &str| Error::failed(message).with_remedy(remedy);
        match code {
            // Its author chose both the code and the words.
            _ if matches!(&*self.routine, "exec_stmt_raise" | "exec_stmt_assert") => failed(
                "a trigger that was added in the warehouse refuses the rows",
                "The table is as it was. The trigger's own message is in the server's log.",
            ),
            "23505" if self.table == "_wb_state" => Error::unfinished("another sync loaded this table meanwhile")
                .with_remedy("Run this one again, if it is still needed."),
            // `IF NOT EXISTS` does not see what another transaction is making. Nor does a look at the catalog.
            "23505" if self.schema == "pg_catalog" => made_meanwhile("another session made the same table or schema"),
            "42P06" | "42P07" | "42710" => made_meanwhile(message),
            _ if code.starts_with("23") => self.violation(),
            "22P05" => failed("a value has a character that the database's encoding lacks", USE_UTF8),
            "25006" => Error::transient("the warehouse is read-only").with_remedy(MUST_BE_WRITABLE),
            // The detail names what depends on what.
            "2BP01" | "0A000" if !self.detail.is_empty() => failed(
                &format!("{message}: {}", self.detail.replace('\n', "; ")),
                "Nothing was changed. Drop or change what depends on it, and run the command again.",
            ),
            "42501" => failed(
                message,
                "The login must own Waybill's tables, and be able to create in their schema. To make a schema, \
                 it needs CREATE on the database.",
            ),
            "53100" => failed(
                "the warehouse's disk is full",
                "Free some space on the PostgreSQL server, then run the command again.",
            ),
            "53400" => failed(message, "Raise that limit for Waybill's login."),
            "54000"
                if ["_bt_check_third_page", "index_form_tuple"].iter().any(|name| self.routine.starts_with(name)) =>
            {
                failed(
                    &format!("a value is too long for an index: {message}"),
                    "Drop that index. If it is Waybill's own, on the key, syncs are only slower without it.",
                )
            }
            "54000" | "54011" => failed(
                &format!("the table is beyond PostgreSQL's limits: {message}"),
                "Leave some columns out with `exclude` or `columns`.",
            ),
            "55P03" | "40P01" => Error::busy("another session holds a lock that the load needs")
                .with_remedy("Run the command again once the warehouse's long queries, or the other sync, have ended."),
            _ => {
                let refusal = Refusal { code: SqlState::from_code(code), message: self.message, routine: self.routine };
                // The source's remedies are about reading.
                let error = Error::from(Failure::Server(refusal.without_values()));
                let remedy = match error.kind() {
                    ErrorKind::Failed => "The server's log has the whole statement.",
                    _ => "Run the command again.",
                };
                error.with_remedy(remedy)
            }
        }
    }

    fn violation(&self) -> Error {
        let Self { table, column, constraint, .. } = self;
        let culprit = match &*self.code {
            "23502" => format!("NOT NULL on the column `{column}` of {table}"),
            "23503" | "23001" => format!("the foreign key `{constraint}` of {table}"),
            "23505" => format!("the unique index `{constraint}` of {table}"),
            _ => format!("the constraint `{constraint}` of {table}"),
        };
        let remedy = match &*self.code {
            "23503" | "23001" => {
                "Drop it if it joins two synced tables, since each is loaded by itself. Else mend the rows."
            }
            _ => "Drop that constraint in the warehouse, or mend the rows.",
        };
        Error::failed(format!("{culprit} refuses the source's rows"))
            .with_remedy(format!("The table is as it was. {remedy}"))
    }
}

fn made_meanwhile(message: &str) -> Error {
    Error::transient(message).with_remedy("Run the command again. If that name stays taken, rename what has it.")
}

impl Trouble {
    pub fn is(&self, code: &SqlState) -> bool {
        matches!(self, Self::Refused(report) if report.code == code.code())
    }
}

impl From<Trouble> for Error {
    fn from(trouble: Trouble) -> Self {
        match trouble {
            Trouble::Refused(report) => report.explain(),
            Trouble::Other(error) => error,
        }
    }
}

impl From<Error> for Trouble {
    fn from(error: Error) -> Self {
        Self::Other(error)
    }
}

impl From<Failure> for Trouble {
    fn from(failure: Failure) -> Self {
        Self::Other(failure.into())
    }
}

impl From<io::Error> for Trouble {
    fn from(cause: io::Error) -> Self {
        Failure::from(cause).into()
    }
}
