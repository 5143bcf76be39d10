//! The `waybill` command.

mod answer;
mod app;
mod commands;
mod findings;
mod run;
mod scope;
mod session;
mod target;
mod terminal;

fn main() -> std::process::ExitCode {
    app::run().into()
}
