use waybill_core::{Error, Result, Shape};

use super::Relation;
use crate::sql::{identifier, list, schema_of, table_name};

impl Relation {
    /// Fails, with the statements that would mend it, unless `role` may read these columns.
    pub fn check_rights(&self, shape: &Shape, role: &str) -> Result<()> {
        let (mut lacks, mut grants) = (Vec::new(), Vec::new());
        let table = table_name(&self.table.id);
        if !self.may_use_schema {
            let schema = identifier(schema_of(&self.table.id));
            lacks.push(format!("use the schema {schema}"));
            grants.push(format!("GRANT USAGE ON SCHEMA {schema} TO {role};"));
        }

        let denied = shape.columns.iter().filter(|column| self.attribute(column.id).is_some_and(|it| !it.may_read));
        let denied = list(denied.map(|column| identifier(&column.name)));
        let mut other_way = "";
        if !self.may_read_all && !self.attributes.iter().any(|attribute| attribute.may_read) {
            lacks.push("read the table".to_owned());
            grants.push(format!("GRANT SELECT ON {table} TO {role};"));
        } else if !denied.is_empty() {
            lacks.push(format!("read the columns {denied}"));
            grants.push(format!("GRANT SELECT ({denied}) ON {table} TO {role};"));
            other_way = ", or leave those columns out with `exclude`";
        }

        if lacks.is_empty() {
            return Ok(());
        }
        Err(Error::failed(format!("permission denied: the role {role} may not {}", lacks.join(" or ")))
            .with_remedy(format!("Have its owner run `{}`{other_way}.", grants.join(" "))))
    }
}
