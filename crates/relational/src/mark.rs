//! Where a cursor goes on from.
//!
//! A transaction takes its cursor values before it commits, so the highest value in a table is no proof that all
//! lower ones have arrived. It is only a [`Candidate`]. It becomes the *floor* in a reading whose snapshot was taken
//! after every transaction that was open beside it had ended. That reading still starts from the floor before.

use serde::{Deserialize, Serialize};

/// A value that may become the floor.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Candidate {
    /// What [`Cursor::highest`](crate::Cursor::highest) gave.
    pub value: String,
    /// The source's names for the transactions that were open just after that. A source with one writer at a time
    /// has none.
    pub awaited: Vec<String>,
}

/// What a checkpoint remembers of a cursor. [`Cursor::resume`](crate::Cursor::resume) says whether one still holds.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Mark {
    /// The cursor's columns and their types.
    pub(crate) columns: Vec<(String, String)>,
    pub(crate) lookback_seconds: u64,
    pub(crate) floor: Option<String>,
    pub(crate) candidate: Option<Candidate>,
}

impl Mark {
    /// No row with a lower cursor is still to come. It is in the source's own spelling, with every digit.
    pub fn floor(&self) -> Option<&str> {
        self.floor.as_deref()
    }

    /// The mark that a reading leaves. `fresh` was found before its snapshot was taken, and `is_open` says which
    /// transactions had not ended by then.
    #[must_use]
    pub fn advanced(&self, fresh: Option<Candidate>, is_open: impl Fn(&str) -> bool) -> Self {
        let mut next = Self { candidate: None, ..self.clone() };
        for candidate in self.candidate.iter().cloned().chain(fresh) {
            if candidate.awaited.iter().any(|transaction| is_open(transaction)) {
                // The older is kept, or transactions that overlap without end would hold the floor for ever.
                next.candidate.get_or_insert(candidate);
            } else {
                (next.floor, next.candidate) = (Some(candidate.value), None);
            }
        }
        next
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn start() -> Mark {
        Mark { columns: Vec::new(), lookback_seconds: 0, floor: None, candidate: None }
    }

    fn after(mark: &Mark, value: &str, open: &[&str]) -> Mark {
        let fresh = Candidate { value: value.to_owned(), awaited: open.iter().map(ToString::to_string).collect() };
        mark.advanced(Some(fresh), |transaction| open.contains(&transaction))
    }

    #[test]
    fn the_floor_waits_for_the_transactions_that_were_open() {
        let held = after(&after(&start(), "1", &[]), "5", &["a"]);
        assert_eq!(held.floor(), Some("1"));
        assert_eq!(after(&held, "7", &["a"]).floor(), Some("1"));
        assert_eq!(after(&held, "7", &[]).floor(), Some("7"));
    }

    #[test]
    fn transactions_that_always_overlap_only_delay_the_floor() {
        let mut mark = start();
        let steps = [("1", ["a", "b"]), ("2", ["b", "c"]), ("3", ["c", "d"]), ("4", ["d", "e"]), ("5", ["e", "f"])];
        let floors = steps.map(|(value, open)| {
            mark = after(&mark, value, &open);
            mark.floor.clone().unwrap_or_default()
        });
        assert_eq!(floors, ["", "", "1", "1", "3"]);
    }

    #[test]
    fn a_reading_that_finds_no_value_keeps_the_floor() {
        assert_eq!(after(&start(), "1", &[]).advanced(None, |_| false).floor(), Some("1"));
    }
}
