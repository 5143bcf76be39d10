use serde_json::json;
use waybill_project::Project;

use crate::{
    answer::{Answer, Outcome},
    session::Session,
    terminal::text,
};

#[derive(clap::Args)]
pub struct Args {
    /// The integration
    name: String,
}

pub fn run(session: &Session, args: &Args) -> Outcome {
    let removed = session.project.remove(&args.name)?;
    let mut lines = format!("Removed `{}` from {}. Its tables stay in the warehouse.", removed.name, Project::FILE);
    let packages = session.project.work_dir().packages(&removed.name);
    if packages.exists() {
        lines += &format!("\nIts packages stay in {}, which you can delete.", text::safe(&packages.to_string_lossy()));
    }
    Ok(Answer::new(lines, json!({"integration": removed.name})))
}
