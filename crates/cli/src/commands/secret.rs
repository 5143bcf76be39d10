use std::io::{self, IsTerminal, Read};

use console::Term;
use secrecy::{ExposeSecret, SecretString};
use serde_json::json;
use waybill_core::{Context, Error, Result};
use waybill_project::{KeyPlace, SecretStore};

use crate::{
    answer::{Answer, Outcome},
    hash_key,
    session::Session,
    terminal::text,
};

#[derive(clap::Subcommand)]
pub enum Command {
    /// Store the value of ${NAME}, from a hidden prompt or from stdin
    Set {
        #[command(flatten)]
        choice: Choice,
        // Taken so that it can be refused without being repeated.
        #[arg(hide = true, allow_hyphen_values = true)]
        value: Vec<String>,
    },
    /// List the names, and no values
    List,
    /// Take a secret out
    Remove(Choice),
    /// Encrypt the store with a new key: that in WAYBILL_SECRET_KEY, or else a generated one
    Rotate,
    /// Print the key that `hash` uses, for a backup or for WAYBILL_HASH_KEY elsewhere
    ExportHashKey,
}

#[derive(clap::Args)]
pub struct Choice {
    /// The secret's name
    name: String,
    /// Do it even if the hash key is lost by it
    #[arg(long)]
    force: bool,
}

pub fn run(session: &Session, command: &Command) -> Outcome {
    let store = session.project.secrets();
    Ok(match command {
        Command::Set { choice, value } if value.is_empty() => set(&store, choice)?,
        Command::Set { .. } => {
            let refusal = Error::usage("a secret's value cannot be an argument, which other users can see");
            return Err(refusal.with_remedy("Give only its name, then type the value or pipe it in.").into());
        }
        Command::List => list(&store)?,
        Command::Remove(Choice { name, force }) => {
            store.remove(name, *force)?;
            Answer::new(format!("Removed {name}."), json!({"name": name}))
        }
        Command::Rotate => rotate(&store)?,
        Command::ExportHashKey => {
            let key = session.project.hash_key()?.ok_or_else(hash_key::unset)?;
            Answer::new(key.expose_secret(), json!({"hash_key": key.expose_secret()}))
        }
    })
}

fn set(store: &SecretStore, Choice { name, force }: &Choice) -> Result<Answer> {
    // Nobody should type a value for nothing.
    SecretStore::check_name(name)?;
    let is_first = store.names()?.is_empty();
    let key = store.set(name, &read_value(name)?, *force)?;
    if store.is_overridden(name) {
        tracing::warn!("{name} is also set in the environment or in .env, and that value comes first");
    }
    let whereabouts = if is_first { format!(" The store's key is in {}.", place(&key)) } else { String::new() };
    Ok(Answer::new(format!("Stored {name}.{whereabouts}"), json!({"name": name, "key_file": file(&key)})))
}

/// All of stdin but a byte-order mark and the last line's end, or one line that the terminal does not show.
fn read_value(name: &str) -> Result<SecretString> {
    const SUBJECT: &str = "cannot read the value";
    if io::stdin().is_terminal() {
        let terminal = Term::stderr();
        let typed = terminal.write_str(&format!("Value of {name}: ")).and_then(|()| terminal.read_secure_line());
        return typed.map(SecretString::from).context(SUBJECT);
    }
    let mut bytes = Vec::new();
    io::stdin().take(2 * SecretStore::MAX_VALUE_BYTES as u64).read_to_end(&mut bytes).context(SUBJECT)?;
    let Some(piped) = str::from_utf8(&bytes).ok().filter(|piped| !piped.contains('\0')) else {
        return Err(Error::usage("the value is not UTF-8 text").with_remedy("Save it as UTF-8, or encode it."));
    };
    let value = piped.strip_suffix("\r\n").or(piped.strip_suffix('\n')).unwrap_or(piped);
    Ok(value.trim_start_matches('\u{feff}').into())
}

fn list(store: &SecretStore) -> Result<Answer> {
    let names = store.names()?;
    let line = |name: &String| match store.is_overridden(name) {
        true => format!("{name} (overridden by the environment or .env)\n"),
        false => format!("{name}\n"),
    };
    let shown = if names.is_empty() { "No secrets.".to_owned() } else { names.iter().map(line).collect() };
    let secrets: Vec<_> =
        names.iter().map(|name| json!({"name": name, "overridden": store.is_overridden(name)})).collect();
    Ok(Answer::new(shown, json!({"secrets": secrets})))
}

fn rotate(store: &SecretStore) -> Result<Answer> {
    let (old, new) = store.rotate()?;
    let shown = format!(
        "The store has a new key, in {}.\nThe old one, in {}, is now needed only by earlier copies of the store.",
        place(&new),
        place(&old)
    );
    Ok(Answer::new(shown, json!({"key_file": file(&new), "old_key_file": file(&old)})))
}

fn file(key: &KeyPlace) -> Option<String> {
    key.file.as_ref().map(|path| path.to_string_lossy().into_owned())
}

fn place(key: &KeyPlace) -> String {
    file(key).map_or("the environment".to_owned(), |path| text::safe(&path).into_owned())
}
