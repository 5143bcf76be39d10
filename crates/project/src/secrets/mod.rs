//! The encrypted store of secrets. It is opened only when one is asked for, so all else works without its key.

mod keys;
mod sealed;

use std::path::{Path, PathBuf};

use secrecy::{ExposeSecret, SecretString};
use waybill_core::{Error, Result, text::did_you_mean};

use self::{
    keys::{KEY_VARIABLES, Keyring, StoreKey, random_key},
    sealed::{Sealed, Secrets, seal},
};
use crate::{
    WorkDir,
    disk::{MAX_TEXT_BYTES, TextFile, take_turn},
    dotenv::Environment,
    variables::is_name_character,
};

const FILE: &str = "secrets.enc";

/// The variable whose value `hash` is keyed with.
pub const HASH_KEY: &str = "WAYBILL_HASH_KEY";

/// One environment's secrets. A change is one step, waits for any other, and never replaces what it cannot read.
pub struct SecretStore<'a> {
    keyring: Keyring<'a>,
    work_dir: WorkDir,
}

/// Where a store's key is.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct KeyPlace {
    /// Its file. `None` if a variable gave it.
    pub file: Option<PathBuf>,
}

/// A store's content, in clear.
struct Opened {
    secrets: Secrets,
    key: StoreKey,
    place: KeyPlace,
}

impl<'a> SecretStore<'a> {
    /// The longest value, in bytes.
    pub const MAX_VALUE_BYTES: usize = 64 << 10;

    pub(crate) fn new(environment: &'a Environment, project_dir: &'a Path, work_dir: WorkDir) -> Self {
        Self { keyring: Keyring { environment, project_dir }, work_dir }
    }

    /// Refuses what cannot be a secret's name. The error does not repeat it, since it may be a value.
    pub fn check_name(name: &str) -> Result<()> {
        if name.is_empty() || !name.chars().all(is_name_character) {
            return Err(Error::usage("a secret's name has only letters, digits and `_`")
                .with_remedy("Give the name alone, as it stands in `${NAME}`."));
        }
        if KEY_VARIABLES.contains(&name) {
            return Err(Error::usage(format!("{name} opens the secret store, and so cannot be in it"))
                .with_remedy("Set it in the environment."));
        }
        Ok(())
    }

    /// Its file, which may not exist.
    pub fn path(&self) -> PathBuf {
        self.work_dir.path().join(FILE)
    }

    /// Its secrets' names, in order.
    pub fn names(&self) -> Result<Vec<String>> {
        Ok(self.open()?.into_iter().flat_map(|opened| opened.secrets.into_keys()).collect())
    }

    /// Whether the environment or `.env` has this name too, so that the store's value is not used.
    pub fn is_overridden(&self, name: &str) -> bool {
        self.keyring.environment.find(name).is_some()
    }

    /// Adds or replaces a secret. The hash key is replaced only by `force`.
    pub fn set(&self, name: &str, value: &SecretString, force: bool) -> Result<KeyPlace> {
        Self::check_name(name)?;
        let value = value.expose_secret();
        if value.trim().is_empty() {
            return Err(Error::usage("the value is empty").with_remedy("Type it at the prompt, or pipe it in."));
        }
        if value.len() > Self::MAX_VALUE_BYTES {
            return Err(Error::usage(format!("the value is longer than {} KiB", Self::MAX_VALUE_BYTES >> 10)));
        }
        if name == HASH_KEY {
            checked_hash_key(value)?;
        }
        self.change(|opened| match opened.secrets.insert(name.to_owned(), value.to_owned()) {
            Some(old) if old != value => guard_hash_key(name, force),
            _ => Ok(()),
        })
    }

    /// Takes a secret out. The hash key goes only by `force`.
    pub fn remove(&self, name: &str, force: bool) -> Result<()> {
        Self::check_name(name)?;
        let names = self.names()?;
        if !names.iter().any(|known| known == name) {
            let nearest = did_you_mean(name, names.iter().map(String::as_str));
            return Err(Error::usage(format!("the secret store has no {name}"))
                .with_remedy(nearest + "`waybill secret list` shows the names."));
        }
        guard_hash_key(name, force)?;
        let remove = |opened: &mut Opened| {
            opened.secrets.remove(name);
            Ok(())
        };
        self.change(remove).map(drop)
    }

    /// Encrypts the same secrets with another key. Returns where the old one is, and the new.
    pub fn rotate(&self) -> Result<(KeyPlace, KeyPlace)> {
        let absent = || Error::usage("there is no secret store yet").with_remedy("`waybill secret set` makes it.");
        let old = self.open()?.ok_or_else(absent)?.place;
        let new = self.change(|opened| {
            (opened.key, opened.place.file) = self.keyring.fresh(Some(&opened.key.id()))?;
            Ok(())
        });
        Ok((old, new?))
    }

    pub(crate) fn get(&self, name: &str) -> Result<Option<String>> {
        Ok(self.open()?.and_then(|mut opened| opened.secrets.remove(name)))
    }

    /// Stores a random hash key, unless another process has just done so. Returns the one that counts.
    pub(crate) fn generate_hash_key(&self) -> Result<SecretString> {
        let mut key = random_key()?;
        self.change(|opened| {
            key = opened.secrets.entry(HASH_KEY.to_owned()).or_insert(key.clone()).clone();
            Ok(())
        })?;
        checked_hash_key(&key)
    }

    fn open(&self) -> Result<Option<Opened>> {
        let path = self.path();
        self.work_dir.check_format()?;
        let Some(file) = TextFile::read(&path).map_err(|error| sealed::unreadable(&path, error))? else {
            return Ok(None);
        };
        let sealed = Sealed::parse(&path, &file.text)?;
        let (key, file) = self.keyring.find(sealed.key_id, &path)?;
        Ok(Some(Opened { secrets: sealed.open(&key)?, key, place: KeyPlace { file } }))
    }

    fn change(&self, edit: impl FnOnce(&mut Opened) -> Result<()>) -> Result<KeyPlace> {
        self.work_dir.create()?;
        let _turn = take_turn(self.work_dir.path())?;
        let mut opened = match self.open()? {
            Some(opened) => opened,
            None => {
                let (key, file) = self.keyring.fresh(None)?;
                Opened { secrets: Secrets::new(), key, place: KeyPlace { file } }
            }
        };
        edit(&mut opened)?;
        let text = seal(&opened.secrets, &opened.key)?;
        if text.len() as u64 > MAX_TEXT_BYTES {
            return Err(Error::usage("the secret store is full").with_remedy("Remove the secrets that nothing uses."));
        }
        TextFile::new(text).write(&self.path(), true).map(|()| opened.place)
    }
}

/// A hash key without the blanks around it, which come and go as it is passed on.
pub(crate) fn checked_hash_key(text: &str) -> Result<SecretString> {
    let flaw = match text.trim() {
        "" => "is empty",
        key if key.contains(char::is_control) => "has a line break or a control character",
        key => return Ok(key.into()),
    };
    Err(Error::usage(format!("the hash key {HASH_KEY} {flaw}"))
        .with_remedy("Give it the key that the tables were hashed with, or a long random one if there is none yet."))
}

fn guard_hash_key(name: &str, force: bool) -> Result<()> {
    if name != HASH_KEY || force {
        return Ok(());
    }
    Err(Error::usage("that would lose the hash key, without which no table that was hashed with it can be synced")
        .with_remedy("Save it with `waybill secret export-hash-key`, and run this again with --force."))
}
