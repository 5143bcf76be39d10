//! Keyed hashes of the values that must not be stored in clear.

use std::sync::Arc;

use arrow::array::{AsArray, StringArray};
use ring::hmac;
use secrecy::{ExposeSecret, SecretString};
use waybill_core::{
    Context, Error, LogicalType, Result, Shape,
    destination::ColumnHasher,
    source::{Batch, Digest, Digests},
};

use crate::spelling::spell;

/// The key of a project's `hash` settings.
///
/// A hash is the HMAC-SHA256 of a value's text, in hexadecimal. So equal values can be joined on across tables, even
/// if one has them as numbers and another as text.
#[derive(Clone)]
pub struct HashKey(hmac::Key);

impl HashKey {
    /// The key whose bytes are those of this text.
    pub fn new(secret: &SecretString) -> Self {
        Self(hmac::Key::new(hmac::HMAC_SHA256, secret.expose_secret().as_bytes()))
    }

    /// Tells this key from others. No value's text starts as its input does.
    pub(crate) fn fingerprint(&self) -> String {
        hex::encode(&hmac::sign(&self.0, b"\xfffingerprint").as_ref()[..8])
    }

    /// The hash of each value in one column of a batch.
    fn hashes(&self, batch: &Batch, column: usize, ty: LogicalType) -> Result<Vec<Option<String>>> {
        let hash = |text: &str| hex::encode(hmac::sign(&self.0, text.as_bytes()));
        let texts = spell(&batch.columns[column], ty).context("cannot hash a column")?;
        let mut hashes: Vec<_> = texts.as_string::<i32>().iter().map(|text| text.map(hash)).collect();
        for odd in batch.odd_values.iter().filter(|odd| odd.column == column) {
            hashes[odd.row] = Some(hash(&odd.text));
        }
        Ok(hashes)
    }

    pub(crate) fn column_hasher(&self) -> ColumnHasher {
        let key = self.clone();
        ColumnHasher(Arc::new(move |batch, ty| key.hashes(batch, 0, ty)))
    }
}

pub(crate) fn no_hash_key() -> Error {
    Error::usage("it has hashed columns, and the run has no hash key").with_remedy("Set `WAYBILL_HASH_KEY`.")
}

/// Hashes what one reading gives.
#[derive(Clone, Default)]
pub(crate) struct Mask {
    /// `None` if no column is hashed.
    key: Option<HashKey>,
    /// Places in the shape, each with the type that the source gives.
    columns: Vec<(usize, LogicalType)>,
}

impl Mask {
    /// The mask for a source's shape, which it turns into the shape of what comes out.
    pub fn new(shape: &mut Shape, key: Option<&HashKey>) -> Result<Self> {
        let mut columns = Vec::new();
        for (at, column) in
            shape.columns.iter_mut().enumerate().filter(|(_, column)| shape.hashed.contains(&column.name))
        {
            columns.push((at, column.ty));
            (column.ty, column.native) = (LogicalType::Text, None);
        }
        match key {
            _ if columns.is_empty() => Ok(Self::default()),
            Some(key) => Ok(Self { key: Some(key.clone()), columns }),
            None => Err(no_hash_key()),
        }
    }

    pub fn key_fingerprint(&self) -> Option<String> {
        self.key.as_ref().map(HashKey::fingerprint)
    }

    pub fn batch(&self, mut batch: Batch) -> Result<Batch> {
        let Some(key) = &self.key else { return Ok(batch) };
        for &(column, ty) in &self.columns {
            batch.columns[column] = Arc::new(StringArray::from(key.hashes(&batch, column, ty)?));
            batch.odd_values.retain(|odd| odd.column != column);
        }
        Ok(batch)
    }

    /// A source's checksum of a few rows would let anybody test guesses at their values.
    pub fn digests(&self, mut digests: Digests) -> Digests {
        let Some(HashKey(key)) = &self.key else { return digests };
        for digest in digests.values_mut() {
            let keyed = hmac::sign(key, &[&b"\xff"[..], &digest.to_le_bytes()].concat());
            *digest = keyed.as_ref().first_chunk().copied().map_or(0, Digest::from_le_bytes);
        }
        digests
    }
}
