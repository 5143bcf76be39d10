//! Points at a problem in the file, without showing a secret that may be typed there.

use toml_edit::TomlError;
use waybill_core::Error;

use crate::{Problems, Project};

const MAX_PROBLEMS: usize = 20;
const MAX_SHOWN_CHARACTERS: usize = 100;
/// Keys whose values are no secret.
const HARMLESS_KEYS: [&str; 18] = [
    "columns",
    "cron",
    "cursor",
    "disk_budget",
    "every",
    "exclude",
    "hidden_rows",
    "key",
    "lookback",
    "max_connections",
    "method",
    "mode",
    "naming",
    "on_schema_change",
    "since",
    "tables",
    "timezone",
    "views",
];

/// Fails with the first problems in the file, if there are any.
pub(super) fn locate(text: &str, mut problems: Vec<(usize, Error)>) -> Result<(), Problems> {
    problems.sort_by_key(|(at, _)| *at);
    let located: Vec<_> = problems.iter().take(MAX_PROBLEMS).map(|(at, error)| point_at(text, *at, error)).collect();
    Problems::unless_empty(located)
}

pub(super) fn syntax_error(text: &str, error: &TomlError) -> Error {
    let at = error.span().map_or(0, |span| span.start);
    let line = line_around(text, at).1;
    let remedy = if line.contains(['“', '”', '‘', '’', '„']) {
        "Replace the curly quotes with plain ones."
    } else if line.chars().any(|c| (c.is_whitespace() && !c.is_ascii()) || matches!(c, '\u{200b}' | '\u{feff}')) {
        "The line has a no-break or invisible space: type it again with plain spaces."
    } else if error.message().contains("duplicate") {
        "Keep only one of the two."
    } else if line.contains('\\') {
        "Put text that has a backslash in 'single quotes'."
    } else {
        "The file is TOML: `key = \"text\"` lines under [section] headers."
    };
    point_at(text, at, &Error::usage(error.message()).with_remedy(remedy))
}

/// The offset at which the line starts, and the line.
fn line_around(text: &str, at: usize) -> (usize, &str) {
    let start = text[..text.floor_char_boundary(at)].rfind('\n').map_or(0, |newline| newline + 1);
    (start, text[start..].lines().next().unwrap_or_default())
}

fn point_at(text: &str, at: usize, error: &Error) -> Error {
    let (start, line) = line_around(text, at);
    let number = text[..start].matches('\n').count() + 1;
    let column = text[start..text.floor_char_boundary(at)].chars().count();
    let mut message = format!("{}:{number}:{}: {}", Project::FILE, column + 1, error.message());
    if let Some(shown) = without_secrets(line) {
        let shown: String = shown.replace('\t', " ").chars().take(MAX_SHOWN_CHARACTERS).collect();
        let (gutter, indent) = (number.to_string().len(), column.min(shown.chars().count().saturating_sub(1)));
        message += &format!("\n{number} | {shown}\n{:gutter$} | {:indent$}^", "", "");
    }
    error.remedy().into_iter().fold(Error::usage(message), Error::with_remedy)
}

/// As much of a line as is surely no secret. A mistyped key may have any value, and so may a comment.
fn without_secrets(line: &str) -> Option<String> {
    let is_plain = |text: &str| !text.contains([':', '@', '=']);
    let code = line.split('#').next().unwrap_or_default().trim_end();
    match code.split_once('=') {
        None => (code.trim_start().starts_with('[') && is_plain(code)).then(|| code.to_owned()),
        Some((key, value)) if HARMLESS_KEYS.contains(&key.trim()) && is_plain(value) => Some(code.to_owned()),
        Some((key, _)) => is_plain(key).then(|| format!("{key}= …")),
    }
}
