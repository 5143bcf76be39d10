//! The store's file, as three lines: its format, its key's id, and the rest in hexadecimal.
//!
//! The rest is a random nonce, then the secrets as one JSON object under ChaCha20-Poly1305. The first two lines are
//! authenticated with it.

use std::{collections::BTreeMap, path::Path};

use ring::aead::{Aad, NONCE_LEN, Nonce};
use waybill_core::{Context, Error, ErrorKind, Result};

use super::keys::{StoreKey, is_key_id, random_bytes};
use crate::workdir::check_version;

const FORMAT: u32 = 1;
const FORMAT_LABEL: &str = "waybill secrets, format ";
const KEY_LABEL: &str = "key ";

/// Each secret's value, by name.
pub(super) type Secrets = BTreeMap<String, String>;

/// A store that has been read, and not yet decrypted.
pub(super) struct Sealed<'a> {
    path: &'a Path,
    pub key_id: &'a str,
    body: Vec<u8>,
}

impl<'a> Sealed<'a> {
    pub fn parse(path: &'a Path, text: &'a str) -> Result<Self> {
        let mut lines = text.lines();
        let format = lines.next().and_then(|line| line.strip_prefix(FORMAT_LABEL)?.parse().ok());
        check_version(path, format.filter(|format| *format > 0).ok_or_else(|| damaged(path))?, FORMAT)?;
        let key_id = lines.next().and_then(|line| line.strip_prefix(KEY_LABEL)).filter(|id| is_key_id(id));
        let (key_id, body) = key_id.zip(hex::decode(lines.collect::<String>()).ok()).ok_or_else(|| damaged(path))?;
        Ok(Self { path, key_id, body })
    }

    pub fn open(mut self, key: &StoreKey) -> Result<Secrets> {
        let (cipher, header) = (key.cipher()?, Aad::from(header(self.key_id)));
        let secrets = self.body.split_first_chunk_mut::<NONCE_LEN>().and_then(|(nonce, rest)| {
            serde_json::from_slice(cipher.open_in_place(Nonce::assume_unique_for_key(*nonce), header, rest).ok()?).ok()
        });
        secrets.ok_or_else(|| damaged(self.path))
    }
}

/// The text of a store.
pub(super) fn seal(secrets: &Secrets, key: &StoreKey) -> Result<String> {
    let (header, nonce) = (header(&key.id()), random_bytes::<NONCE_LEN>()?);
    let mut body = serde_json::to_vec(secrets).context("cannot encode the secrets")?;
    key.cipher()?
        .seal_in_place_append_tag(Nonce::assume_unique_for_key(nonce), Aad::from(&header), &mut body)
        .map_err(|_| Error::failed("cannot encrypt the secrets"))?;
    Ok(format!("{header}{}{}\n", hex::encode(nonce), hex::encode(body)))
}

fn header(key_id: &str) -> String {
    format!("{FORMAT_LABEL}{FORMAT}\n{KEY_LABEL}{key_id}\n")
}

fn damaged(path: &Path) -> Error {
    Error::failed(format!("the secret store {} is damaged", path.display()))
        .with_remedy("Restore it from a backup; or delete it, and set its secrets again.")
}

/// A file that is no text at all is damaged too. Nobody should be told to save it as UTF-8.
pub(super) fn unreadable(path: &Path, cause: Error) -> Error {
    if cause.kind() == ErrorKind::Usage { damaged(path) } else { cause }
}
