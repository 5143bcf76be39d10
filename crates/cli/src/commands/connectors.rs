use serde_json::json;

use crate::{answer::Answer, session::Session, terminal::Grid};

pub fn run(session: &Session) -> Answer {
    let mut grid = Grid::new(["Connector", "Role", "Address", "Tested against"]);
    let mut listed = Vec::new();
    for connector in &session.registry.0 {
        let roles = [connector.source.map(|_| "source"), connector.destination.map(|_| "destination")];
        let roles: Vec<_> = roles.into_iter().flatten().collect();
        grid.row([connector.name, &roles.join(", "), connector.example, connector.tested_against]);
        listed.push(json!({
            "name": connector.name,
            "aliases": connector.aliases,
            "roles": roles,
            "example": connector.example,
            "tested_against": connector.tested_against,
        }));
    }
    Answer::new(grid.to_string(), json!({"connectors": listed}))
}
