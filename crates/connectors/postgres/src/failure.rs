//! What can go wrong in a conversation with the server, and what each such thing means to a user.

use std::{error::Error as _, io};

use tokio_postgres::error::SqlState;
use waybill_core::{Error, ErrorKind};

/// The classes of SQLSTATE whose messages are about the server or the statement, and not about a value.
const CLASSES_WITHOUT_VALUES: [&str; 11] = ["08", "0A", "25", "3F", "40", "42", "53", "55", "57", "58", "72"];

/// The result of a conversation with the server.
pub type Outcome<T> = Result<T, Failure>;

#[derive(Clone, Debug)]
pub enum Failure {
    /// The server said no.
    Server(Refusal),
    /// Anything else, already in a user's terms.
    Other(Error),
}

#[derive(Clone, Debug)]
pub struct Refusal {
    pub code: SqlState,
    pub message: String,
    /// The server's function that raised it. Unlike the message, it is never translated.
    pub routine: String,
}

impl Failure {
    pub fn lost(cause: impl std::fmt::Display) -> Self {
        let error = Error::transient(format!("the connection to PostgreSQL was lost: {cause}"));
        error.with_remedy("Check the network and the server's log, then run the command again.").into()
    }

    /// The server sent what its protocol does not allow.
    pub fn garbled() -> Self {
        let error = Error::failed("the server's reply makes no sense");
        error.with_remedy("Check that the address leads to PostgreSQL 12 or later.").into()
    }

    pub fn is(&self, code: &SqlState) -> bool {
        matches!(self, Self::Server(refusal) if refusal.code == *code)
    }

    /// Whether the server refused for a reason that will not pass by itself.
    pub fn is_lasting_refusal(&self) -> bool {
        matches!(self, Self::Server(refusal) if refusal.kind() == ErrorKind::Failed)
    }

    /// Whether a `GRANT` is missing.
    pub fn is_missing_right(&self) -> bool {
        matches!(self, Self::Server(refusal) if refusal.code == SqlState::INSUFFICIENT_PRIVILEGE && !refusal.hides_rows())
    }
}

impl Refusal {
    /// Drops a message that may quote the row that the server was working on.
    pub fn without_values(mut self) -> Self {
        let code = self.code.code();
        if self.code == SqlState::UNTRANSLATABLE_CHARACTER {
            self.message = "a value has a character that the server cannot convert to UTF-8".to_owned();
        } else if !CLASSES_WITHOUT_VALUES.iter().any(|class| code.starts_with(class)) {
            self.message = format!(
                "the server failed on a row with SQLSTATE {code}; its message may quote a value, and is in its log"
            );
        }
        self
    }

    fn hides_rows(&self) -> bool {
        self.routine == "check_enable_rls"
    }

    fn kind(&self) -> ErrorKind {
        match self.code.code() {
            // A lock, a deadlock, or no connection to spare.
            "55P03" | "40P01" | "53300" => ErrorKind::Busy,
            // A standby's conflict, a timeout, a lack of memory or a snapshot that has grown too old.
            "40001" | "25P03" | "25P04" | "53200" | "72000" => ErrorKind::Transient,
            // Poolers refuse a login as a violation of the protocol.
            "08P01" => ErrorKind::Failed,
            // A broken connection, a cancelled statement or a server that is stopping or starting.
            code if code.starts_with("08") || code.starts_with("57") => ErrorKind::Transient,
            _ => ErrorKind::Failed,
        }
    }

    fn remedy(&self) -> Option<&'static str> {
        Some(match self.code.code() {
            _ if self.hides_rows() => {
                "Give the role (for a view, its owner) BYPASSRLS, or set `hidden_rows = \"skip\"` \
                 to copy only the rows that it can see."
            }
            "28P01" => "Check the user name, and the password in the address, PGPASSWORD or ~/.pgpass.",
            "28000" => "Check the user name and `sslmode`, and that the server's pg_hba.conf admits this machine.",
            "3D000" => "Check the database's name, which follows the last `/` of the address.",
            "42501" => "Ask the database's owner to grant that right.",
            "42P01" | "3F000" => "`waybill discover` lists the tables that exist now.",
            "53300" => "Wait for other sessions to end, or raise the limit on connections.",
            "55P03" | "40P01" => "Another session has the table locked. Run the command again once it has finished.",
            "40001" => "On a standby, turn on hot_standby_feedback or raise max_standby_streaming_delay.",
            _ => return None,
        })
    }
}

impl From<Failure> for Error {
    fn from(failure: Failure) -> Self {
        match failure {
            Failure::Other(error) => error,
            Failure::Server(refusal) => {
                let error = Self::new(refusal.kind(), &refusal.message);
                refusal.remedy().into_iter().fold(error, Self::with_remedy)
            }
        }
    }
}

impl From<Error> for Failure {
    fn from(error: Error) -> Self {
        Self::Other(error)
    }
}

impl From<io::Error> for Failure {
    fn from(cause: io::Error) -> Self {
        Self::lost(cause)
    }
}

impl From<tokio_postgres::Error> for Failure {
    fn from(error: tokio_postgres::Error) -> Self {
        if let Some(refusal) = error.as_db_error() {
            let (message, routine) = (refusal.message().to_owned(), refusal.routine().unwrap_or_default().to_owned());
            return Self::Server(Refusal { code: refusal.code().clone(), message, routine });
        }
        let is_bad_message = |cause: &io::Error| cause.kind() == io::ErrorKind::InvalidInput;
        match error.source() {
            None => Self::lost(error),
            Some(cause) if cause.downcast_ref().is_some_and(|cause| !is_bad_message(cause)) => Self::lost(cause),
            Some(cause) => Error::failed(format!("{error}: {cause}")).into(),
        }
    }
}
