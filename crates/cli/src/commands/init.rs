use serde_json::json;
use waybill_project::Project;

use crate::{
    answer::{Answer, Outcome},
    session::Session,
};

pub fn run(session: &Session) -> Outcome {
    let created = session.project.init()?;
    let done =
        if created { format!("Created {}.", Project::FILE) } else { format!("{} is already there.", Project::FILE) };
    let data = json!({"created": created, "path": session.project.file_path().to_string_lossy()});
    Ok(Answer::new(format!("{done} `waybill add` adds an integration."), data))
}
