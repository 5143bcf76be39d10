//! What every command ends with, and the one place where it is printed.

use std::{io::Write, process::ExitCode};

use serde::{Serialize, Serializer};
use serde_json::{Value, json};
use waybill_core::{Error, ErrorKind};
use waybill_project::Problems;

use crate::terminal::{self, Stdout, text};

/// How a command, or its work on one table, ended. Of several, the greatest counts.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub enum Status {
    #[default]
    Done,
    Rejects,
    Differences,
    Unfinished,
    Failed,
    Usage,
}

impl Status {
    pub fn of(error: &Error) -> Self {
        match error.kind() {
            ErrorKind::Usage => Self::Usage,
            ErrorKind::Failed | ErrorKind::Transient => Self::Failed,
            ErrorKind::Busy | ErrorKind::Unfinished => Self::Unfinished,
        }
    }

    pub fn word(self) -> &'static str {
        match self {
            Self::Done => "done",
            Self::Rejects => "done_with_rejects",
            Self::Differences => "done_with_differences",
            Self::Unfinished => "unfinished",
            Self::Failed | Self::Usage => "failed",
        }
    }

    pub fn exit_code(self) -> u8 {
        match self {
            Self::Done => 0,
            Self::Failed => 1,
            Self::Usage => 2,
            Self::Rejects | Self::Differences => 3,
            Self::Unfinished => 4,
        }
    }
}

impl Serialize for Status {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_str(self.word())
    }
}

impl From<Status> for ExitCode {
    fn from(status: Status) -> Self {
        status.exit_code().into()
    }
}

/// A command's result, for people and for scripts.
#[derive(Debug, Default)]
pub struct Answer {
    /// The least that the status is. The errors may make it worse.
    pub status: Status,
    pub errors: Vec<Error>,
    /// For stdout without `--json`. It is already safe for a terminal.
    pub text: String,
    /// The command's own members of the JSON document. `None` if it has written stdout itself.
    pub data: Option<Value>,
}

/// What a command returns. Problems alone are an answer too.
pub type Outcome = Result<Answer, Problems>;

impl Answer {
    pub fn new(text: impl Into<String>, data: Value) -> Self {
        Self { text: text.into(), data: Some(data), ..Self::default() }
    }

    pub fn with_errors(self, errors: Vec<Error>) -> Self {
        Self { errors, ..self }
    }

    /// Prints the result on stdout and the errors on stderr.
    pub fn deliver(self, as_json: bool) -> Status {
        let status = self.errors.iter().map(Status::of).fold(self.status, Status::max);
        let output = match self.data {
            Some(mut document) if as_json => {
                let errors =
                    self.errors.iter().map(|error| json!({"message": error.message(), "remedy": error.remedy()}));
                document["status"] = json!(status);
                document["error"] = json!(self.errors.first().map(Error::to_string));
                document["errors"] = errors.collect();
                text::json_safe(&format!("{document:#}"))
            }
            _ => self.text.trim_end().to_owned(),
        };
        let mut stdout = Stdout::new();
        let written = if output.is_empty() { Ok(()) } else { writeln!(stdout, "{output}") };
        let unwritten = stdout.finish(written).err();
        self.errors.iter().chain(&unwritten).for_each(terminal::print_error);
        unwritten.iter().map(Status::of).fold(status, Status::max)
    }
}
