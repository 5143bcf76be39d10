//! Where `tracing` events go: warnings to the user, and those and information to the run's log.

use std::{
    fmt::{self, Write},
    sync::{Arc, Mutex, PoisonError},
};

use console::style;
use indicatif::MultiProgress;
use tracing::{Event, Level, Subscriber, field::Field};
use tracing_subscriber::{
    Layer,
    filter::Targets,
    layer::{Context, SubscriberExt},
};
use waybill_project::history::Recorder;

use super::{print_line, text};

/// The owner of stderr while a command works.
#[derive(Clone, Default)]
pub struct Journal {
    pub(super) bars: MultiProgress,
    recorder: Arc<Mutex<Option<Arc<Recorder>>>>,
}

impl Journal {
    /// Takes Waybill's own events. A driver's may quote secrets or rows.
    pub fn install() -> Self {
        let journal = Self::default();
        let ours = Targets::new().with_target("waybill", Level::INFO);
        let _ =
            tracing::subscriber::set_global_default(tracing_subscriber::registry().with(journal.clone()).with(ours));
        journal
    }

    /// Chooses the run whose log takes the events from now on.
    pub fn record_to(&self, recorder: Option<Arc<Recorder>>) {
        *self.recorder.lock().unwrap_or_else(PoisonError::into_inner) = recorder;
    }

    /// Writes the run's log so far to disk.
    pub fn flush(&self) {
        self.recorder().iter().for_each(|recorder| recorder.flush());
    }

    fn recorder(&self) -> Option<Arc<Recorder>> {
        self.recorder.lock().unwrap_or_else(PoisonError::into_inner).clone()
    }

    /// Prints a line that is already safe, above any progress bars.
    pub fn print(&self, line: &str) {
        self.bars.suspend(|| print_line(line));
    }
}

impl<S: Subscriber> Layer<S> for Journal {
    fn on_event(&self, event: &Event<'_>, _: Context<'_, S>) {
        let mut message = String::new();
        event.record(&mut |field: &Field, value: &dyn fmt::Debug| {
            let _ = match field.name() {
                "message" => write!(message, "{value:?}"),
                name => write!(message, " {name}={value:?}"),
            };
        });
        let is_warning = *event.metadata().level() <= Level::WARN;
        if is_warning {
            self.print(&format!("{} {}", style("warning:").for_stderr().yellow().bold(), text::paragraph(&message)));
        }
        if let Some(recorder) = self.recorder() {
            recorder.log(if is_warning { "warn" } else { "info" }, &message);
        }
    }
}
