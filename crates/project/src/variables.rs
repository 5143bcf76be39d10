//! `${NAME}`, and where its value comes from: the environment, then `.env`, then the secret store.

use secrecy::SecretString;
use waybill_core::{Error, Result};

use crate::{HASH_KEY, Project, dotenv::DOTENV, secrets::checked_hash_key};

/// A piece of a text that may name variables.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Piece<'a> {
    Literal(&'a str),
    Variable(&'a str),
}

/// Cuts a text at its variables. `$${` stands for a literal `${`.
pub(crate) fn pieces(mut text: &str) -> Result<Vec<Piece<'_>>> {
    let mut pieces = Vec::new();
    while let Some((before, after)) = text.split_once("${") {
        if before.ends_with('$') {
            pieces.extend([Piece::Literal(before), Piece::Literal("{")]);
            text = after;
            continue;
        }
        let (name, rest) = braced_name(after).ok_or_else(|| {
            Error::usage("a `${` does not start a variable")
                .with_remedy("Write `${NAME}` with letters, digits and `_`, or `$${` for the characters themselves.")
        })?;
        pieces.extend([Piece::Literal(before), Piece::Variable(name)]);
        text = rest;
    }
    pieces.push(Piece::Literal(text));
    Ok(pieces)
}

/// The name in `NAME}rest`, and the rest.
pub(crate) fn braced_name(text: &str) -> Option<(&str, &str)> {
    let (name, rest) = text.split_at(text.find(|c| !is_name_character(c))?);
    Some((name, rest.strip_prefix('}')?)).filter(|_| !name.is_empty())
}

pub(crate) fn is_name_character(c: char) -> bool {
    c.is_ascii_alphanumeric() || c == '_'
}

impl Project {
    /// The key that `hash` uses, if there is one yet.
    pub fn hash_key(&self) -> Result<Option<SecretString>> {
        self.variable(HASH_KEY)?.as_deref().map(checked_hash_key).transpose()
    }

    /// Puts a random hash key into the secret store, for a project that has none.
    pub fn generate_hash_key(&self) -> Result<SecretString> {
        // The line that was not understood may be the one that gives it.
        self.clear_variables.flaw.clone().map_or(Ok(()), |flaw| Err(flaw.about(unset(HASH_KEY))))?;
        self.secrets().generate_hash_key()
    }

    pub(crate) fn variable(&self, name: &str) -> Result<Option<String>> {
        match self.clear_variables.find(name) {
            None => self.secrets().get(name),
            value => Ok(value),
        }
    }

    pub(crate) fn required_variable(&self, name: &str) -> Result<String> {
        self.variable(name)?.ok_or_else(|| match &self.clear_variables.flaw {
            Some(flaw) => flaw.clone().about(unset(name)),
            None => {
                let flag = self.environment().map(|name| format!(" --env '{name}'")).unwrap_or_default();
                Error::usage(unset(name)).with_remedy(format!(
                    "Export it, add the line `{name}=...` to {DOTENV}, or run `waybill secret set {name}{flag}`."
                ))
            }
        })
    }

    /// Puts each variable's value in its place, as it is.
    pub(crate) fn expand(&self, text: &str) -> Result<String> {
        let expand = |piece| match piece {
            Piece::Literal(text) => Ok(text.to_owned()),
            Piece::Variable(name) => self.required_variable(name),
        };
        pieces(text)?.into_iter().map(expand).collect()
    }
}

fn unset(name: &str) -> String {
    format!("the variable {name} is not set")
}
