//! Random columns, compared with what SQLite stored by code that shares nothing with the connector.

use proptest::{
    collection::vec,
    prelude::*,
    sample::{select, subsequence},
    strategy::Union,
    test_runner::{Config, RngSeed},
};
use rusqlite::types::Value;
use waybill_core::LogicalType;

use crate::fixture::{Fixture, cells};

const DECLARATIONS: &[&str] =
    &["", "INTEGER", "REAL", "TEXT", "BLOB", "BOOLEAN", "NUMERIC(10,2)", "DECIMAL(38,18)", "DATE", "DATETIME", "JSON"];

/// Values of one to three kinds, since a column of all kinds is always text.
fn column() -> impl Strategy<Value = Vec<Value>> {
    let text = |pattern: &'static str| pattern.prop_map(Value::Text).boxed();
    let kinds = vec![
        Just(Value::Null).boxed(),
        (0..2_i64).prop_map(Value::Integer).boxed(),
        (any::<i64>(), 0..64).prop_map(|(number, shift)| Value::Integer(number >> shift)).boxed(),
        any::<u64>().prop_map(|bits| Value::Real(f64::from_bits(bits))).boxed(),
        (any::<i64>(), 0..64, 0..4)
            .prop_map(|(n, shift, scale)| Value::Real((n >> shift) as f64 / 10_f64.powi(scale)))
            .boxed(),
        vec(any::<u8>(), 0..3).prop_map(Value::Blob).boxed(),
        text("(?s).{0,5}"),
        text(r"\\x(00)?|'|\{\}|\[1,2\]"),
        text("[12][0-9]{3}-0[1-9]-[0-3][1-9]"),
        text(r"[12][0-9]{3}-0[1-9]-1[0-9][ T][01][0-9]:[0-5][0-9]:[0-5][0-9](\.[0-9]{1,7})?"),
    ];
    subsequence(kinds, 1..=3).prop_flat_map(|kinds| vec(Union::new(kinds), 1..8))
}

/// Whether `cell`, which Arrow printed from a column of type `ty`, gives back the stored value.
fn gives_back(stored: &Value, cell: &str, ty: LogicalType, is_quoted: bool) -> bool {
    let hex = |bytes: &[u8]| bytes.iter().map(|byte| format!("{byte:02x}")).collect::<String>();
    match (stored, ty) {
        (Value::Null, _) => cell == "NULL",
        (Value::Integer(number), LogicalType::Boolean) => cell.parse::<bool>().map(i64::from) == Ok(*number),
        (Value::Integer(number), LogicalType::Float64) => cell.parse::<f64>().unwrap() as i128 == i128::from(*number),
        (Value::Integer(number), LogicalType::Decimal { scale, .. }) => {
            cell == format!("{number}.{}", "0".repeat(scale.into()))
        }
        (Value::Integer(number), _) => cell == number.to_string(),
        (Value::Real(number), _) => cell.parse().map(f64::to_bits) == Ok(number.to_bits()),
        (Value::Blob(bytes), LogicalType::Bytes) => cell == hex(bytes),
        (Value::Blob(bytes), _) => cell == format!("\\x{}", hex(bytes)),
        (Value::Text(text), LogicalType::Timestamp) => {
            cell.parse::<jiff::civil::DateTime>().unwrap() == text.parse().unwrap()
        }
        (Value::Text(text), _) if is_quoted => cell == format!("'{}'", text.replace('\'', "''")),
        (Value::Text(text), _) => cell == text,
    }
}

proptest! {
    #![proptest_config(Config { cases: 600, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() })]

    #[test]
    fn every_stored_value_can_be_recovered(
        declaration in select(DECLARATIONS),
        encoding in select(&["UTF-8", "UTF-16le", "UTF-16be"]),
        values in column(),
    ) {
        let db = Fixture::new(&format!("PRAGMA encoding = '{encoding}'; CREATE TABLE t (v {declaration})"));
        let application = db.application();
        for value in &values {
            application.execute("INSERT INTO t VALUES (?)", [value]).unwrap();
        }
        // A column's affinity changes some values on their way in.
        let mut statement = application.prepare("SELECT v FROM t").unwrap();
        let stored: Vec<Value> = statement.query_map([], |row| row.get(0)).unwrap().map(Result::unwrap).collect();
        let is_quoted = stored.iter().any(|value| matches!(value, Value::Blob(_)))
            && stored.iter().any(|value| matches!(value, Value::Text(text) if text.starts_with("\\x")));

        let contents = tokio::runtime::Builder::new_current_thread().build().unwrap().block_on(db.read("t"));
        let (ty, cells) = (contents.shape.columns[0].ty, cells(contents.column("v")));
        prop_assert_eq!((cells.len(), contents.odd_values.len()), (stored.len(), 0));
        for (value, cell) in stored.iter().zip(&cells) {
            prop_assert!(gives_back(value, cell, ty, is_quoted), "{value:?} arrived as {cell:?} of type {ty}");
        }
    }
}
