//! The one place that decides what is tried again, and when.

use std::{fmt::Display, time::Duration};

use backon::{ExponentialBuilder, Retryable};
use tokio_util::sync::CancellationToken;
use waybill_core::{Error, Result};

/// How many times a passing fault is tried again. The waits double from a quarter of a second.
#[derive(Clone, Copy)]
pub(crate) enum Patience {
    /// About two seconds, for first contact: an address that has never answered is likelier mistyped.
    Brief = 3,
    /// About half a minute, which outlasts a restart or a short migration.
    Full = 7,
}

pub(crate) async fn retry<T, Attempt: Future<Output = Result<T>>>(
    patience: Patience,
    subject: impl Display,
    attempt: impl FnMut() -> Attempt,
) -> Result<T> {
    let waits = ExponentialBuilder::new().with_min_delay(Duration::from_millis(250)).with_max_times(patience as usize);
    let announce = |error: &Error, wait: Duration| {
        let news = format!("{subject}: {}; trying again in {:.1} s", error.message(), wait.as_secs_f32());
        match patience {
            Patience::Brief => tracing::info!("{news}"),
            Patience::Full => tracing::warn!("{news}"),
        }
    };
    attempt.retry(waits.with_jitter()).when(Error::is_passing).notify(announce).await
}

pub(crate) fn interrupted() -> Error {
    Error::unfinished("stopped on request").with_remedy("Nothing is lost. Run the command again to finish.")
}

/// Drops `work` once the token is cancelled.
pub(crate) async fn unless_cancelled<T>(
    cancel: &CancellationToken,
    work: impl Future<Output = Result<T>>,
) -> Result<T> {
    cancel.run_until_cancelled(work).await.unwrap_or_else(|| Err(interrupted()))
}
