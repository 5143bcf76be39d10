use proptest::{collection::vec, prelude::*, sample::select, test_runner::RngSeed};

use super::*;

const CODECS: [Codec; 23] = [
    Codec::Boolean,
    Codec::Int16,
    Codec::Int32,
    Codec::Int64,
    Codec::Oid,
    Codec::Float32,
    Codec::Float64,
    Codec::Decimal { precision: 18, scale: 2 },
    Codec::Decimal { precision: 38, scale: 38 },
    Codec::Money { scale: 2 },
    Codec::Text,
    Codec::Bytes,
    Codec::Date,
    Codec::Time,
    Codec::Timestamp,
    Codec::TimestampTz,
    Codec::Interval { can_be_infinite: true },
    Codec::Uuid,
    Codec::Json,
    Codec::Jsonb,
    Codec::Array { members: Members::Numbers, delimiter: b',' },
    Codec::Array { members: Members::Booleans, delimiter: b',' },
    Codec::Array { members: Members::Strings, delimiter: b';' },
];

fn decode(codec: Codec, mut row: &[u8]) -> Result<Batch> {
    let columns =
        [Column { id: 1, name: "c".to_owned(), ty: codec.logical_type(), source_type: String::new(), native: None }];
    let mut decoder = Decoder::new(&columns, &[codec]);
    decoder.decode(std::slice::from_mut(&mut row))?;
    decoder.finish()
}

fn row_of(field: &[u8]) -> Vec<u8> {
    [&[0, 1], &(field.len() as u32).to_be_bytes()[..], field].concat()
}

/// Bytes that get past the first check of one decoder or another.
fn plausible_field() -> impl Strategy<Value = Vec<u8>> {
    let word = prop_oneof![select(vec![0, 1, 9999, 0x4000, 0x7fff, 0x8000, 0xc000, 0xffff]), any::<u16>()];
    let numeric = vec(word, 3..16)
        .prop_map(|words| [words.len() as u16 - 3].iter().chain(&words).flat_map(|word| word.to_be_bytes()).collect());
    let extremes = select(vec![4, 8, 16]).prop_flat_map(|length| vec(select(vec![0, 0x7f, 0x80, 0xfe, 0xff]), length));
    prop_oneof![vec(any::<u8>(), 0..20), vec(select(&b"{}[]:=,;\"\\ud8c0-1tNUL\x01\xff"[..]), 0..20), numeric, extremes]
}

proptest! {
    #![proptest_config(ProptestConfig {
        cases: 2000, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default()
    })]

    #[test]
    fn any_bytes_give_a_sound_array_or_an_error(field in plausible_field()) {
        for codec in CODECS {
            for batch in [decode(codec, &row_of(&field)), decode(codec, &[&[0, 1], &field[..]].concat())].iter().flatten() {
                prop_assert_eq!(batch.columns[0].len(), 1);
                prop_assert_eq!(batch.columns[0].data_type(), &codec.logical_type().arrow());
                prop_assert!(batch.columns[0].to_data().validate_full().is_ok());
            }
        }
    }
}

#[test]
fn the_extreme_intervals_are_infinite_only_where_the_server_has_such() {
    let latest = row_of(&[&i64::MAX.to_be_bytes()[..], &i32::MAX.to_be_bytes(), &i32::MAX.to_be_bytes()].concat());
    let odd_values = |can_be_infinite| decode(Codec::Interval { can_be_infinite }, &latest).unwrap().odd_values;
    assert_eq!(odd_values(true), [OddValue { row: 0, column: 0, oddity: Oddity::Infinity, text: "infinity".into() }]);
    assert_eq!(odd_values(false), []);
}

#[test]
fn a_number_that_breaks_its_columns_precision_or_scale_is_never_rounded() {
    let number = |words: &[u16]| row_of(&words.iter().flat_map(|word| word.to_be_bytes()).collect::<Vec<_>>());
    let codec = Codec::Decimal { precision: 4, scale: 2 };
    assert!(decode(codec, &number(&[2, 0, 0, 2, 99, 9900])).is_ok());
    assert!(decode(codec, &number(&[2, 0, 0, 3, 99, 9910])).is_err());
    assert!(decode(codec, &number(&[1, 0, 0, 2, 100])).is_err());
}
