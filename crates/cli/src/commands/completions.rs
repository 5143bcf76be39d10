use clap::CommandFactory;
use clap_complete::Shell;
use serde_json::json;

use crate::{answer::Answer, app::Cli};

#[derive(clap::Args)]
pub struct Args {
    shell: Shell,
}

pub fn run(args: &Args) -> Answer {
    let mut script = Vec::new();
    clap_complete::generate(args.shell, &mut Cli::command(), "waybill", &mut script);
    let script = String::from_utf8_lossy(&script);
    Answer::new(script.clone(), json!({"shell": args.shell.to_string(), "script": script}))
}
