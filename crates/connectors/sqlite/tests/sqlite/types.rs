use waybill_core::{
    LogicalType::{self, *},
    source::Oddity,
};

use crate::fixture::{Fixture, cells, numbers};

const MONEY: LogicalType = Decimal { precision: 10, scale: 2 };
const WIDE: LogicalType = Decimal { precision: 38, scale: 18 };

/// Stores SQL literals in a column, and compares what arrives with `expected`.
async fn assert_arrives(declaration: &str, literals: &[&str], ty: LogicalType, expected: &[&str]) {
    let rows = literals.join("), (");
    let db = Fixture::new(&format!("CREATE TABLE t (v {declaration}); INSERT INTO t VALUES ({rows})"));
    let contents = db.read("t").await;
    assert_eq!(contents.shape.columns[0].ty, ty, "{declaration} holding {literals:?}");
    assert_eq!(cells(contents.column("v")), expected);
    assert_eq!(contents.odd_values, []);
}

/// Each of `misfits` alone turns a column of `declaration` that also holds `usual` into text.
async fn assert_stays_text(declaration: &str, usual: &str, misfits: &[&str]) {
    for misfit in misfits {
        assert_arrives(declaration, &[&format!("'{usual}'"), &format!("'{misfit}'")], Text, &[usual, misfit]).await;
    }
}

#[tokio::test]
async fn numbers_keep_every_digit() {
    let extremes = ["-9223372036854775808", "9223372036854775807", "NULL"];
    assert_arrives("INTEGER", &extremes, Int64, &extremes).await;
    assert_arrives("REAL", &["0.1 + 0.2", "9e999", "-9e999"], Float64, &["0.30000000000000004", "inf", "-inf"]).await;
    assert_arrives("INTEGER", &["9007199254740992", "1.5"], Float64, &["9007199254740992.0", "1.5"]).await;
    let wide = ["9007199254740993.000000000000000000", "0.012345678901234568"];
    assert_arrives("INTEGER", &["9007199254740993", "0.012345678901234568"], WIDE, &wide).await;
    assert_arrives("INTEGER", &["9007199254740993", "1e-19"], Text, &["9007199254740993", "1e-19"]).await;
    assert_arrives("REAL", &["0.1 + 0.2", "-9e999", "2", "''"], Text, &["0.30000000000000004", "-Inf", "2.0", ""])
        .await;
    assert_arrives("INTEGER", &["-9223372036854775808.0"], Int64, &["-9223372036854775808"]).await;
    assert_arrives("INTEGER", &["9223372036854775808.0"], Float64, &["9.223372036854776e18"]).await;
    assert_arrives("NUMERIC", &["9007199254740993"], Int64, &["9007199254740993"]).await;
}

#[tokio::test]
async fn decimals_are_exact_or_not_decimals() {
    let money = "NUMERIC(10,2)";
    assert_arrives(money, &["0.99", "-99999999.99", "3", "1.1"], MONEY, &["0.99", "-99999999.99", "3.00", "1.10"])
        .await;
    assert_arrives(money, &["0.99", "1.005"], Float64, &["0.99", "1.005"]).await;
    assert_arrives(money, &["0.1 + 0.2"], Float64, &["0.30000000000000004"]).await;
    assert_arrives(money, &["9e999"], Float64, &["inf"]).await;
    assert_arrives(money, &["100000000"], Int64, &["100000000"]).await;
    let wide = ["-0.100000000000000000", "9223372036854775807.000000000000000000"];
    assert_arrives("DECIMAL(38,18)", &["-0.1", "9223372036854775807"], WIDE, &wide).await;
}

#[tokio::test]
async fn booleans_are_only_zero_and_one() {
    assert_arrives("BOOLEAN", &["0", "TRUE", "NULL"], Boolean, &["false", "true", "NULL"]).await;
    assert_arrives("BOOLEAN", &["0", "-1"], Int64, &["0", "-1"]).await;
    assert_arrives("BOOLEAN", &["1", "'t'"], Text, &["1", "t"]).await;
}

#[tokio::test]
async fn dates_and_times_in_the_usual_spellings_are_parsed() {
    assert_arrives(
        "DATE",
        &["'2024-02-29'", "'0001-01-01'", "'9999-12-31'"],
        Date,
        &["2024-02-29", "0001-01-01", "9999-12-31"],
    )
    .await;
    assert_arrives(
        "DATE",
        &["'2024-02-29'", "'2024-02-29 04:05'"],
        Timestamp,
        &["2024-02-29T00:00:00", "2024-02-29T04:05:00"],
    )
    .await;
    let stored = ["'1969-12-31 23:59:59.5'", "'2024-02-29T04:05:06.123456000'"];
    assert_arrives("DATETIME", &stored, Timestamp, &["1969-12-31T23:59:59.500", "2024-02-29T04:05:06.123456"]).await;
    let stored = ["'2024-02-29T04:05:06Z'", "'2024-02-29 04:05:06.000 +00:00'"];
    assert_arrives("DATETIME", &stored, TimestampTz, &["2024-02-29T04:05:06Z"; 2]).await;
}

#[tokio::test]
async fn no_date_is_guessed_or_rounded() {
    assert_stays_text("DATE", "2024-01-01", &["2023-02-29", "0000-00-00", "2024-1-1", "01/02/2024", ""]).await;
    let misfits =
        ["2024-01-01 00:00:00.1234567", "2024-01-01 23:59:60", "2024-01-01 24:00", "2024-01-01 00:00Z", "now"];
    assert_stays_text("DATETIME", "2024-01-01 00:00", &misfits).await;
    assert_stays_text("TIMESTAMPTZ", "2024-01-01 00:00Z", &["2024-01-01 00:00+05:30", "2024-01-01Z"]).await;
    assert_arrives("DATETIME", &["1700000000"], Int64, &["1700000000"]).await;
    assert_arrives("DATETIME", &["2460000.5"], Float64, &["2460000.5"]).await;
}

#[tokio::test]
async fn json_must_be_strictly_valid() {
    let documents = [r#"{ "n": 123456789012345678901234567890 }"#, "12", "1.5", "null", r#""\ud83d\ude00""#];
    let literals = documents.map(|document| format!("'{document}'"));
    assert_arrives("JSON", &literals.each_ref().map(String::as_str), Json, &documents).await;
    assert_stays_text("JSON", "{}", &["{a: 1}", "[1,]", "{} {}", "NaN", "", r#""\ud83d""#, "\"a\tb\""]).await;
}

#[tokio::test]
async fn an_undeclared_type_comes_from_the_values() {
    assert_arrives("", &["1", "NULL"], Int64, &["1", "NULL"]).await;
    assert_arrives("", &["1", "2.5"], Float64, &["1.0", "2.5"]).await;
    assert_arrives("", &["x'00ff'", "x''"], Bytes, &["00ff", ""]).await;
    assert_arrives("", &["'007'", "'2024-01-01'"], Text, &["007", "2024-01-01"]).await;
    assert_arrives("", &["NULL"], Text, &["NULL"]).await;
    assert_arrives("BLOB", &["'words'"], Text, &["words"]).await;
    let db = Fixture::new("CREATE TABLE t (v ANY) STRICT; INSERT INTO t VALUES (1)");
    assert_eq!(db.read("t").await.shape.columns[0].ty, Int64);
}

#[tokio::test]
async fn values_of_different_kinds_stay_apart() {
    assert_arrives("TEXT", &["'ab'", "x'6162'"], Text, &["ab", "\\x6162"]).await;
    assert_arrives("TEXT", &["'\\x61'", "x'61'", "'it''s'"], Text, &["'\\x61'", "\\x61", "'it''s'"]).await;
    assert_arrives("TEXT", &["'\\x61'"], Text, &["\\x61"]).await;
    assert_arrives("PRIMARY KEY", &["1", "'1'"], Text, &["1", "'1'"]).await;
}

#[tokio::test]
async fn the_last_of_many_rows_counts() {
    let db = Fixture::new(&format!(
        "CREATE TABLE t (a INT, b NUMERIC(10,2)); {} INSERT INTO t SELECT n, n FROM numbers;
         INSERT INTO t VALUES ('last', 0.125)",
        numbers(20_000)
    ));
    let contents = db.read("t").await;
    assert_eq!(contents.shape.columns.iter().map(|column| column.ty).collect::<Vec<_>>(), [Text, Float64]);
    assert_eq!(cells(contents.column("a"))[19_999..], ["20000", "last"]);
}

#[tokio::test]
async fn malformed_text_is_an_odd_value() {
    let db = Fixture::new(
        "CREATE TABLE t (n INT, v TEXT); INSERT INTO t VALUES (1, 'fine'), (2, CAST(x'5c61e962' AS TEXT))",
    );
    let contents = db.read("t").await;
    assert_eq!(cells(contents.column("v")), ["fine", "NULL"]);
    let odd: Vec<_> = contents.odd_values.iter().map(|odd| (odd.row, odd.column, odd.oddity, &*odd.text)).collect();
    assert_eq!(odd, [(1, 1, Oddity::Malformed, r"\\a\xe9b")]);
}

#[tokio::test]
async fn text_survives_in_every_encoding() {
    for encoding in ["UTF-8", "UTF-16le", "UTF-16be"] {
        let db = Fixture::new(&format!(
            "PRAGMA encoding = '{encoding}'; CREATE TABLE tëxt (ü TEXT, day DATE, raw BLOB);
             INSERT INTO tëxt VALUES ('é€😀' || char(0) || 'after', '2024-02-29', x'00d8ff')"
        ));
        let contents = db.read("tëxt").await;
        assert_eq!(contents.shape.columns.iter().map(|column| column.ty).collect::<Vec<_>>(), [Text, Date, Bytes]);
        assert_eq!(
            contents.columns.iter().flat_map(cells).collect::<Vec<_>>(),
            ["é€😀\0after", "2024-02-29", "00d8ff"]
        );
    }
}

#[tokio::test]
async fn half_a_surrogate_pair_is_an_odd_value() {
    for (encoding, units) in [("UTF-16le", "3dd86100"), ("UTF-16be", "d83d0061")] {
        let db = Fixture::new(&format!(
            "PRAGMA encoding = '{encoding}'; CREATE TABLE t (v TEXT); INSERT INTO t VALUES (CAST(x'{units}' AS TEXT))"
        ));
        let contents = db.read("t").await;
        let odd: Vec<_> = contents.odd_values.iter().map(|odd| (odd.oddity, &*odd.text)).collect();
        assert_eq!(odd, [(Oddity::Malformed, r"\xed\xa0\xbda")], "{:?}", cells(contents.column("v")));
    }
}

#[tokio::test]
async fn a_view_is_not_trusted_to_hold_its_declared_type() {
    let db = Fixture::new(
        "CREATE TABLE t (v REAL); INSERT INTO t VALUES (0.5);
         CREATE VIEW both AS SELECT v FROM t UNION ALL SELECT 'none'",
    );
    assert_eq!(cells(db.read("both").await.column("v")), ["0.5", "none"]);
}
