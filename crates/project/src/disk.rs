//! Reading and replacing the small text files that people edit.

use std::{
    fs::{self, File, Permissions},
    io::{ErrorKind, Read, Write},
    os::unix::fs::PermissionsExt,
    path::Path,
};

use waybill_core::{Context, Error, Result};

pub(crate) const MAX_TEXT_BYTES: u64 = 4 << 20;
const BYTE_ORDER_MARK: &str = "\u{feff}";

/// A file's text with Unix line ends and no byte-order mark, and how to give those back.
#[derive(Default)]
pub(crate) struct TextFile {
    pub text: String,
    has_mark: bool,
    has_crlf: bool,
}

impl TextFile {
    pub fn new(text: String) -> Self {
        Self { text, ..Self::default() }
    }

    /// `None` if there is no such file.
    pub fn read(path: &Path) -> Result<Option<Self>> {
        let subject = format!("cannot read {}", path.display());
        let file = match File::open(path) {
            Err(error) if error.kind() == ErrorKind::NotFound => return Ok(None),
            opened => opened.context(&subject)?,
        };
        let mut bytes = Vec::new();
        if file.take(MAX_TEXT_BYTES + 1).read_to_end(&mut bytes).context(&subject)? as u64 > MAX_TEXT_BYTES {
            return Err(Error::usage(format!("{subject}: it is larger than {} MiB", MAX_TEXT_BYTES >> 20)));
        }
        // UTF-16 with no byte-order mark passes for UTF-8, but for its zeros.
        let Some(raw) = String::from_utf8(bytes).ok().filter(|raw| !raw.contains('\0')) else {
            return Err(Error::usage(format!("{subject}: it is not UTF-8 text")).with_remedy("Save it as UTF-8."));
        };
        Ok(Some(Self {
            text: raw.trim_start_matches(BYTE_ORDER_MARK).replace("\r\n", "\n").replace('\r', "\n"),
            has_mark: raw.starts_with(BYTE_ORDER_MARK),
            has_crlf: raw.contains("\r\n"),
        }))
    }

    /// Adds whole lines at the end.
    pub fn append(&mut self, lines: &str) {
        if !self.text.is_empty() && !self.text.ends_with('\n') {
            self.text.push('\n');
        }
        self.text.push_str(lines);
    }

    /// Replaces the file in one durable step, through a symbolic link if it is one. A private file is for its
    /// owner alone; any other keeps its permissions.
    pub fn write(&self, path: &Path, is_private: bool) -> Result<()> {
        let subject = format!("cannot write {}", path.display());
        let path = path.canonicalize().unwrap_or_else(|_| path.to_owned());
        let mode = Permissions::from_mode(if is_private { 0o600 } else { 0o666 });
        let folder = path.parent().unwrap_or(&path);
        let mut file = tempfile::Builder::new().permissions(mode).tempfile_in(folder).context(&subject)?;
        if let Some(old) = fs::metadata(&path).ok().filter(|_| !is_private) {
            file.as_file().set_permissions(old.permissions()).context(&subject)?;
        }
        let mark = if self.has_mark { BYTE_ORDER_MARK } else { "" };
        let text = self.text.replace('\n', if self.has_crlf { "\r\n" } else { "\n" });
        write!(file, "{mark}{text}").and_then(|()| file.as_file().sync_all()).context(&subject)?;
        file.persist(&path).context(&subject)?;
        File::open(folder).and_then(|folder| folder.sync_all()).context(&subject)
    }
}

/// Waits until no other process is changing the folder. The turn lasts as long as the returned handle.
pub(crate) fn take_turn(folder: &Path) -> Result<File> {
    File::open(folder)
        .and_then(|handle| handle.lock().map(|()| handle))
        .context(format!("cannot lock {}", folder.display()))
}
