//! Walks the tree, and goes on after a problem so as to find the others too.

use waybill_core::{Error, Result, text::did_you_mean};

use super::tree::{Entry, Kind, Node, Tree};
use crate::hide_password;

/// Keys that the project file defines and this version does not carry out, with what to do instead.
const UNAVAILABLE_KEYS: [(&str, &str); 3] = [
    ("on_missing", "Take it out: `mode` says what becomes of a database's deleted rows."),
    ("options", "Take it out, and put a database's options in its address."),
    ("types", "Take it out, and cast the column in your queries."),
];

/// A table of the file, whose keys are known to be valid.
pub(super) struct Section<'a> {
    /// Its last key.
    pub name: &'a str,
    /// All its keys, as its header has them.
    pub path: String,
    pub at: usize,
    pub tree: &'a Tree,
}

/// Gathers problems, each with its byte offset.
#[derive(Default)]
pub(super) struct Reader {
    problems: Vec<(usize, Error)>,
}

impl Reader {
    pub fn report(&mut self, at: usize, error: Error) {
        self.problems.push((at, error));
    }

    pub fn keep<T>(&mut self, at: usize, result: Result<T>) -> Option<T> {
        result.map_err(|error| self.report(at, error)).ok()
    }

    pub fn take_problems(&mut self) -> Vec<(usize, Error)> {
        std::mem::take(&mut self.problems)
    }

    /// The value of `key`, if it is there and valid.
    pub fn value<T>(&mut self, section: &Section, key: &str, read: impl FnOnce(&Node) -> Result<T>) -> Option<T> {
        let node = &section.tree.get(key)?.value;
        let sentence = |error: Error| {
            let whole = Error::usage(format!("`{key}` {}", error.message()));
            error.remedy().into_iter().fold(whole, Error::with_remedy)
        };
        self.keep(node.at, read(node).map_err(sentence))
    }

    pub fn root<'a>(&mut self, tree: &'a Tree, keys: &[&str]) -> Section<'a> {
        let root = Section { name: "", path: String::new(), at: 0, tree };
        self.check_keys(&root, keys);
        root
    }

    /// The tables `[parent.group.NAME]`, which may each have `keys`.
    pub fn named_sections<'a>(&mut self, parent: &Section<'a>, group: &str, keys: &[&str]) -> Vec<Section<'a>> {
        let Some(entry) = parent.tree.get(group) else { return Vec::new() };
        let remedy = format!("Start each with its own header, [{}.NAME].", join(&parent.path, group));
        let Some(group) = self.section(parent, entry, &remedy) else { return Vec::new() };
        let sections: Vec<_> = group.tree.0.iter().filter_map(|entry| self.section(&group, entry, &remedy)).collect();
        sections.iter().for_each(|section| self.check_keys(section, keys));
        sections
    }

    fn section<'a>(&mut self, parent: &Section, entry: &'a Entry, remedy: &str) -> Option<Section<'a>> {
        let path = join(&parent.path, &entry.key);
        if let Kind::Tree(tree) = &entry.value.kind {
            return Some(Section { name: &entry.key, path, at: entry.at, tree });
        }
        self.report(entry.at, Error::usage(format!("`{path}` must be a section")).with_remedy(remedy));
        None
    }

    fn check_keys(&mut self, section: &Section, keys: &[&str]) {
        for entry in section.tree.0.iter().filter(|entry| !keys.contains(&entry.key.as_str())) {
            self.report(entry.at, refuse_key(section, entry, keys));
        }
    }
}

fn refuse_key(section: &Section, entry: &Entry, keys: &[&str]) -> Error {
    let key = hide_password(&entry.key);
    let takes_table_keys = keys.contains(&"method");
    if let Some((_, remedy)) = UNAVAILABLE_KEYS.iter().find(|(known, _)| takes_table_keys && *known == key) {
        return Error::usage(format!("`{key}` is not supported by this version of Waybill")).with_remedy(*remedy);
    }
    let place =
        if section.path.is_empty() { "at the top of the file".to_owned() } else { format!("in [{}]", section.path) };
    let unknown = Error::usage(format!("unknown key `{key}` {place}"));
    let is_one_table = takes_table_keys && !keys.contains(&"table");
    match (&entry.value.kind, section.path.strip_suffix(section.name)) {
        (Kind::Tree(_), Some(parent)) if is_one_table => unknown
            .with_remedy(format!("A table's name with a dot needs quotes: [{parent}\"{}.{key}\"].", section.name)),
        _ => unknown.with_remedy(format!(
            "{}The keys here are {}.",
            did_you_mean(&key, keys.iter().copied()),
            keys.join(", ")
        )),
    }
}

fn join(path: &str, key: &str) -> String {
    let key = toml_edit::Key::new(hide_password(key));
    if path.is_empty() { key.to_string() } else { format!("{path}.{key}") }
}
