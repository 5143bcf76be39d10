//! What Waybill's database sources share. It holds no driver, and runs no query.
//!
//! For the method `cursor`, [`Cursor`] writes the SQL and [`Mark`] is what a checkpoint remembers. For `auto`,
//! [`Buckets`] cuts a table that has no better scopes by the hashes of its rows, and [`Checksums`] sums them.

mod buckets;
mod cursor;
mod key;
mod mark;
mod rows;

pub use buckets::{Buckets, Checksums};
pub use cursor::{Cursor, DEFAULT_LOOKBACK, Dialect};
pub use key::{repeated_key, repeated_key_query};
pub use mark::{Candidate, Mark};
pub use rows::Rows;
