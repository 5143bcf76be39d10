/// Some rows of a table, as SQL.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Rows {
    table: String,
    conditions: Vec<String>,
}

impl Rows {
    /// All the rows of a table, given its quoted name.
    pub fn of(table: impl Into<String>) -> Self {
        Self { table: table.into(), conditions: Vec::new() }
    }

    /// Those of them that also meet these conditions. Each must bind at least as tightly as `AND`.
    #[must_use]
    pub fn and(&self, conditions: impl IntoIterator<Item = String>) -> Self {
        Self { table: self.table.clone(), conditions: self.conditions.iter().cloned().chain(conditions).collect() }
    }

    /// The same rows, with the table named in another way, such as with a hint.
    #[must_use]
    pub fn through(&self, table: impl Into<String>) -> Self {
        Self { table: table.into(), conditions: self.conditions.clone() }
    }

    /// The same rows, under one condition that no index can serve.
    #[must_use]
    pub fn without_indexes(&self) -> Self {
        let hidden = format!("CASE WHEN {} THEN 1 END = 1", self.conditions.join(" AND "));
        Self::of(&self.table).and((!self.conditions.is_empty()).then_some(hidden))
    }

    /// The query that gives `fields` for each.
    pub fn select(&self, fields: &str) -> String {
        let restriction = if self.conditions.is_empty() { "" } else { " WHERE " };
        format!("SELECT {fields} FROM {}{restriction}{}", self.table, self.conditions.join(" AND "))
    }
}
