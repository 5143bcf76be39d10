//! What a user chooses to copy, and where to.

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};

use serde::{Deserialize, Serialize};
use wildmatch::WildMatch;

use crate::{
    Error, Result, Shape, Table, TableId, TableKind,
    source::{Catalog, ReadRequest},
    text::did_you_mean,
};

/// How changes are found.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Method {
    /// The cheapest way that misses nothing, which today is [`Full`](Self::Full).
    #[default]
    Auto,
    /// Read everything each time.
    Full,
}

/// What the table holds.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Mode {
    /// The source's rows now.
    #[default]
    Mirror,
}

/// What to do where the source hides some of a table's rows from Waybill's login.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum HiddenRows {
    /// Fail the table.
    #[default]
    Fail,
    /// Copy the rows that are visible.
    Skip,
}

/// How an integration's name enters its tables' names.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Naming {
    /// `shop_orders`.
    #[default]
    Prefix,
    /// `shop.orders`.
    Schema,
}

/// The choices for one table.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct TableSettings {
    /// How changes are found.
    pub method: Method,
    /// What the table holds.
    pub mode: Mode,
    /// The columns that identify a row, in place of the source's own key.
    pub key: Option<Vec<String>>,
    /// Only these columns.
    pub columns: Option<Vec<String>>,
    /// Never these columns.
    pub exclude: Vec<String>,
    /// Never these columns, where the table has them. They were named for all tables at once.
    pub exclude_if_present: Vec<String>,
    /// Only the rows for which this condition, in the source's own SQL, is true.
    pub filter: Option<String>,
    /// What to do where the source hides rows.
    pub hidden_rows: HiddenRows,
}

impl TableSettings {
    fn withholds(&self) -> bool {
        self.columns.is_some() || !self.exclude.is_empty() || self.filter.is_some()
    }

    /// The names of a table's columns that are to be copied.
    pub fn chosen_columns<'a>(&self, table: &'a Table) -> HashSet<&'a str> {
        let names: Vec<&str> = table.columns.iter().map(|column| column.name.as_str()).collect();
        let resolve = |wanted: &[String]| wanted.iter().flat_map(|name| same_names(name, &names)).collect::<Vec<_>>();
        let excluded = [resolve(&self.exclude), resolve(&self.exclude_if_present)].concat();
        let included = self.columns.as_deref().map_or_else(|| names.clone(), resolve);
        included.into_iter().filter(|name| !excluded.contains(name)).collect()
    }

    /// Chooses a table's columns and key. A name that matches nothing is an error.
    pub fn shape(&self, table: &Table) -> Result<Shape> {
        let names: Vec<&str> = table.columns.iter().map(|column| column.name.as_str()).collect();
        let resolve = |setting: &str, wanted: &[String]| -> Result<Vec<&str>> {
            let found = wanted.iter().map(|name| match same_names(name, &names) {
                found if found.is_empty() => Err(no_such_column(setting, name, &names)),
                found => Ok(found),
            });
            Ok(found.collect::<Result<Vec<_>>>()?.concat())
        };
        resolve("columns", self.columns.as_deref().unwrap_or_default())?;
        resolve("exclude", &self.exclude)?;
        let chosen = self.chosen_columns(table);
        let is_chosen = |name: &str| chosen.contains(name);

        let key = match &self.key {
            Some(wanted) => resolve("key", wanted)?,
            None if table.key.iter().all(|name| is_chosen(name)) => table.key.iter().map(String::as_str).collect(),
            None => Vec::new(),
        };
        if let Some(name) = key.iter().find(|name| !is_chosen(name)) {
            return Err(Error::usage(format!("`key` names the column `{name}`, which is left out"))
                .with_remedy("Copy that column, or choose another key."));
        }
        let (columns, withheld): (Vec<_>, Vec<_>) = table.columns.iter().partition(|column| is_chosen(&column.name));
        if columns.is_empty() && !withheld.is_empty() {
            return Err(Error::usage("every column is left out")
                .with_remedy("Keep a column, or leave the whole table out with `tables`."));
        }
        Ok(Shape {
            is_listed: self.columns.is_some(),
            columns: columns.into_iter().cloned().collect(),
            key: key.into_iter().map(str::to_owned).collect(),
            withheld: withheld.into_iter().map(|column| column.name.clone()).collect(),
        })
    }
}

/// The name as it is written if that exists, else those that differ from it only in case.
fn same_names<'a>(wanted: &str, names: &[&'a str]) -> Vec<&'a str> {
    match names.iter().find(|name| **name == wanted) {
        Some(exact) => vec![exact],
        None => names.iter().copied().filter(|name| name.to_lowercase() == wanted.to_lowercase()).collect(),
    }
}

fn no_such_column(setting: &str, name: &str, names: &[&str]) -> Error {
    Error::usage(format!("`{setting}` names the column `{name}`, which does not exist"))
        .with_remedy(did_you_mean(name, names.iter().copied()) + "`waybill discover` lists the columns.")
}

/// Which tables are copied, and how.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Selection {
    /// Names with `*` and `?`; one that starts with `!` takes tables out again, and the last match
    /// decides. With none, or with such a one first, all tables are in to begin with.
    pub patterns: Vec<String>,
    /// Whether wildcards match views. A view's own name always does.
    pub views: bool,
    /// The choices for tables that have none of their own.
    pub defaults: TableSettings,
    /// The whole choices of single tables, by name.
    pub tables: BTreeMap<String, TableSettings>,
}

impl Selection {
    /// The chosen tables of a catalog, in its order. A setting that leaves something out and matches
    /// nothing is an error, since a mistyped one would copy what was meant to stay behind.
    pub fn choose(&self, catalog: &Catalog) -> Result<Vec<ReadRequest>> {
        let index = TableIndex::new(catalog);
        let unwanted = self.patterns.iter().filter_map(|pattern| pattern.strip_prefix('!'));
        let guarded = self.tables.iter().filter(|(_, own)| own.withholds()).map(|(name, _)| name.as_str());
        // An unwanted table may well have been dropped. Only a name that is near another looks mistyped.
        let mut names = unwanted.filter(|name| !is_wild(name) && index.has_one_like(name)).chain(guarded);
        if let Some(name) = names.find(|name| index.named(name).is_empty()) {
            return Err(index.no_such_table(name));
        }
        let mut claimed = HashMap::new();
        for (at, name) in self.tables.keys().flat_map(|name| index.named(name).into_iter().map(move |at| (at, name))) {
            if let Some(other) = claimed.insert(at, name) {
                return Err(Error::usage(format!("the settings for `{other}` and `{name}` are for the same table"))
                    .with_remedy("Put them under one name."));
            }
        }
        let columns = catalog.tables.iter().flat_map(|table| &table.columns);
        let columns: Vec<&str> = columns.map(|column| column.name.as_str()).collect();
        if let Some(name) = self.defaults.exclude_if_present.iter().find(|name| same_names(name, &columns).is_empty()) {
            return Err(no_such_column("exclude", name, &columns));
        }
        Ok(self.choose_among(catalog))
    }

    /// The tables that are asked for by name and that the source lacks. Each fails by itself.
    pub fn absent(&self, catalog: &Catalog) -> Vec<(TableId, Error)> {
        let index = TableIndex::new(catalog);
        let wanted = self.patterns.iter().filter(|pattern| !pattern.starts_with('!') && !is_wild(pattern));
        let absent: BTreeSet<_> =
            wanted.chain(self.tables.keys()).filter(|name| index.named(name).is_empty()).collect();
        absent.into_iter().map(|name| (TableId::new(name), index.no_such_table(name))).collect()
    }

    /// As [`choose`](Self::choose), for a catalog that lists only some of the source's tables.
    pub fn choose_among(&self, catalog: &Catalog) -> Vec<ReadRequest> {
        let index = TableIndex::new(catalog);
        let by_default = |table: &Table| self.views || table.kind != TableKind::View;
        let starts_full = self.patterns.first().is_none_or(|first| first.starts_with('!'));
        let mut chosen: Vec<bool> = catalog.tables.iter().map(|table| starts_full && by_default(table)).collect();
        for pattern in &self.patterns {
            let unwanted = pattern.strip_prefix('!');
            for at in index.matching(unwanted.unwrap_or(pattern)) {
                chosen[at] = unwanted.is_none() && (chosen[at] || !is_wild(pattern) || by_default(&catalog.tables[at]));
            }
        }
        let mut settings = vec![&self.defaults; catalog.tables.len()];
        for (name, own) in &self.tables {
            index.named(name).into_iter().for_each(|at| settings[at] = own);
        }
        let requests = catalog.tables.iter().zip(settings).zip(chosen).filter(|(_, chosen)| *chosen);
        requests.map(|((table, own), _)| ReadRequest { table: table.id.clone(), settings: own.clone() }).collect()
    }
}

fn is_wild(pattern: &str) -> bool {
    pattern.contains(['*', '?'])
}

/// Finds a catalog's tables by name or pattern. Case is ignored unless something matches exactly.
struct TableIndex {
    /// Each table's usual name, and its name with the default schema spelled out.
    names: Vec<[String; 2]>,
}

impl TableIndex {
    fn new(catalog: &Catalog) -> Self {
        let names = catalog.tables.iter().map(|table| match (&table.id.schema, &catalog.default_schema) {
            (None, Some(default)) => [table.id.to_string(), format!("{default}.{}", table.id.name)],
            _ => [table.id.to_string(), table.id.to_string()],
        });
        Self { names: names.collect() }
    }

    fn named(&self, name: &str) -> Vec<usize> {
        let lower = name.to_lowercase();
        self.find(true, |other| other == name, |other| other.to_lowercase() == lower)
    }

    fn matching(&self, pattern: &str) -> Vec<usize> {
        if !is_wild(pattern) {
            return self.named(pattern);
        }
        let (exact, loose) = (WildMatch::new(pattern), WildMatch::new_case_insensitive(pattern));
        // Without the dot, `p*` would match every table through `public.`.
        self.find(pattern.contains('.'), |name| exact.matches(name), |name| loose.matches(name))
    }

    fn find(&self, qualified: bool, exact: impl Fn(&str) -> bool, loose: impl Fn(&str) -> bool) -> Vec<usize> {
        let all = |test: &dyn Fn(&str) -> bool| -> Vec<usize> {
            let passes = |[usual, full]: &[String; 2]| test(usual) || (qualified && test(full));
            (0..self.names.len()).filter(|at| passes(&self.names[*at])).collect()
        };
        Some(all(&exact)).filter(|found| !found.is_empty()).unwrap_or_else(|| all(&loose))
    }

    fn has_one_like(&self, name: &str) -> bool {
        let bare = |name: &str| name.rsplit('.').next().unwrap_or_default().to_lowercase();
        self.names.iter().any(|[usual, _]| strsim::jaro_winkler(&bare(name), &bare(usual)) > 0.8)
    }

    fn no_such_table(&self, name: &str) -> Error {
        let known = self.names.iter().map(|[usual, _]| usual.as_str());
        Error::usage(format!("the source has no table `{name}`")).with_remedy(
            did_you_mean(name, known) + "Correct or remove the setting; `waybill discover` lists the tables.",
        )
    }
}

/// One source's copy in one destination.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Integration {
    /// It prefixes the tables, and may be empty. See [`Integration::check_name`].
    pub name: String,
    /// How the name enters the tables' names.
    pub naming: Naming,
    /// The destination's schema for the tables. `None` for its default one.
    pub schema: Option<String>,
    /// What is copied.
    pub selection: Selection,
}

impl Integration {
    /// The longest name, in bytes.
    pub const MAX_NAME_BYTES: usize = 100;

    /// Refuses a name that could not serve as a folder's.
    pub fn check_name(name: &str) -> Result<()> {
        let is_allowed = |c: char| c.is_alphanumeric() || matches!(c, '_' | '-' | ' ');
        if name.len() <= Self::MAX_NAME_BYTES && name.starts_with(char::is_alphanumeric) && name.chars().all(is_allowed)
        {
            return Ok(());
        }
        Err(Error::usage(format!("`{name}` cannot be an integration's name")).with_remedy(format!(
            "Use up to {} letters, digits, `_`, `-` and spaces, starting with a letter or digit.",
            Self::MAX_NAME_BYTES
        )))
    }
}
