//! The keys that a store is encrypted with, and where they are found.
//!
//! A generated key is kept outside the project, so that a copy of the project's folder gives no secret away. Each
//! has a file of its own, which is never replaced or deleted: a backup of the store may still need it.

use std::{
    env,
    fs::DirBuilder,
    os::unix::fs::DirBuilderExt,
    path::{Path, PathBuf},
};

use ring::{
    aead::{CHACHA20_POLY1305, LessSafeKey, UnboundKey},
    hkdf::{HKDF_SHA256, Salt},
    hmac,
    rand::{SecureRandom, SystemRandom},
};
use secrecy::{ExposeSecret, SecretString};
use waybill_core::{Context, Error, Result};

use crate::{disk::TextFile, dotenv::Environment};

const KEY: &str = "WAYBILL_SECRET_KEY";
const OLD_KEYS: &str = "WAYBILL_OLD_SECRET_KEYS";
const KEY_DIR: &str = "WAYBILL_KEY_DIR";
/// The variables that open a store, and so cannot be in it.
pub(super) const KEY_VARIABLES: [&str; 3] = [KEY, OLD_KEYS, KEY_DIR];

/// A key is not stretched as a password would be, so it must be too long to guess.
const MIN_KEY_CHARACTERS: usize = 32;
const ID_BYTES: usize = 8;

/// One key, from a variable or a file.
pub(super) struct StoreKey(SecretString);

impl StoreKey {
    fn new(text: &str) -> Self {
        Self(text.trim().into())
    }

    /// Tells it from other keys, and says nothing about it.
    pub fn id(&self) -> String {
        let key = hmac::Key::new(hmac::HMAC_SHA256, self.0.expose_secret().as_bytes());
        hex::encode(&hmac::sign(&key, b"waybill secret store: key id").as_ref()[..ID_BYTES])
    }

    pub fn cipher(&self) -> Result<LessSafeKey> {
        let root = Salt::new(HKDF_SHA256, b"waybill secret store").extract(self.0.expose_secret().as_bytes());
        let key = root.expand(&[b"encryption"], &CHACHA20_POLY1305).map(UnboundKey::from);
        key.map(LessSafeKey::new).map_err(|_| Error::failed("cannot derive the secret store's key"))
    }
}

pub(super) fn is_key_id(text: &str) -> bool {
    hex::decode(text).is_ok_and(|bytes| bytes.len() == ID_BYTES)
}

pub(super) fn random_bytes<const N: usize>() -> Result<[u8; N]> {
    let mut bytes = [0; N];
    SystemRandom::new().fill(&mut bytes).map_err(|_| Error::failed("the system gives no random numbers"))?;
    Ok(bytes)
}

/// 256 random bits, in hexadecimal.
pub(super) fn random_key() -> Result<String> {
    random_bytes::<32>().map(hex::encode)
}

/// All the keys that one user has at hand in one project.
pub(super) struct Keyring<'a> {
    pub environment: &'a Environment,
    pub project_dir: &'a Path,
}

impl Keyring<'_> {
    /// The key with this id, and its file if it came from one.
    pub fn find(&self, id: &str, store: &Path) -> Result<(StoreKey, Option<PathBuf>)> {
        let (given, old) = (self.given()?, self.environment.find(OLD_KEYS).unwrap_or_default());
        let cause = if given.is_some() { "is another key" } else { "is not set" };
        if let Some(key) = given.into_iter().chain(old.split(',').map(StoreKey::new)).find(|key| key.id() == id) {
            return Ok((key, None));
        }
        let path = self.file(id)?;
        let flaw = match TextFile::read(&path)?.map(|file| StoreKey::new(&file.text)) {
            Some(key) if key.id() == id => return Ok((key, Some(path))),
            Some(_) => "is damaged",
            None => "does not exist",
        };
        let (store, path) = (store.display(), path.display());
        Err(Error::usage(format!("cannot open the secret store {store}: {KEY} {cause}, and {path} {flaw}"))
            .with_remedy(format!(
                "Give its key in {KEY} or {OLD_KEYS}, or restore that file. If the key is lost, delete the store and \
                 set its secrets again."
            )))
    }

    /// The key for a new store, or to take the place of the one with the id `old`; and its file, if one was made.
    pub fn fresh(&self, old: Option<&str>) -> Result<(StoreKey, Option<PathBuf>)> {
        match self.given()? {
            Some(key) if old == Some(&key.id()) => {
                Err(Error::usage(format!("the secret store is already encrypted with the key in {KEY}"))
                    .with_remedy(format!("Move that key to {OLD_KEYS}, and put a new one in {KEY}.")))
            }
            Some(key) => Ok((key, None)),
            None => self.generate().map(|(key, path)| (key, Some(path))),
        }
    }

    fn given(&self) -> Result<Option<StoreKey>> {
        match self.environment.find(KEY) {
            Some(text) if text.trim().chars().count() < MIN_KEY_CHARACTERS || text.contains(',') => {
                Err(Error::usage(format!("{KEY} must have at least {MIN_KEY_CHARACTERS} characters, and no comma"))
                    .with_remedy("`openssl rand -hex 32` makes a good one."))
            }
            text => Ok(text.as_deref().map(StoreKey::new)),
        }
    }

    fn generate(&self) -> Result<(StoreKey, PathBuf)> {
        let text = random_key()?;
        let key = StoreKey::new(&text);
        let (folder, path) = (self.folder()?, self.file(&key.id())?);
        let made = DirBuilder::new().recursive(true).mode(0o700).create(&folder);
        made.context(format!("cannot create {}", folder.display()))
            .and_then(|()| TextFile::new(format!("{text}\n")).write(&path, true))
            .map_err(no_place_for_keys)?;
        Ok((key, path))
    }

    fn file(&self, id: &str) -> Result<PathBuf> {
        Ok(self.folder()?.join(format!("{id}.key")))
    }

    fn folder(&self) -> Result<PathBuf> {
        if let Some(own) = self.environment.find(KEY_DIR).filter(|folder| !folder.is_empty()) {
            return Ok(self.project_dir.join(own));
        }
        let config = env::var_os("XDG_CONFIG_HOME").map(PathBuf::from).filter(|folder| folder.is_absolute());
        let config = config.or_else(|| Some(env::home_dir()?.join(".config")));
        Ok(config.ok_or_else(|| no_place_for_keys(Error::usage("this user has no home folder")))?.join("waybill/keys"))
    }
}

fn no_place_for_keys(cause: Error) -> Error {
    cause.with_remedy(format!("Give the secret store's key in {KEY}, or a folder for its file in {KEY_DIR}."))
}
