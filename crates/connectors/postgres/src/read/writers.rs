//! The transactions that may still commit rows behind a cursor.
//!
//! `BEGIN` fixes `now()` before a transaction has an id, and a plain role cannot see when others began. But every
//! transaction locks a virtual id from its start, and anybody can see those locks.

use std::time::{Duration, Instant};

use waybill_relational::{Candidate, Mark};

use super::{Commons, hold::first, plan::Plan};
use crate::{connection::Wire, failure::Outcome, lock, sql::on_catalog};

/// How long a table with no floor waits for one. Without it, the next sync would have to look at every row.
const FIRST_PATIENCE: Duration = Duration::from_secs(1);
/// How long it waits for a higher one.
const PATIENCE: Duration = Duration::from_millis(250);
const PAUSE: Duration = Duration::from_millis(20);

const PREPARED: &str = "prepared ";
const BEFORE: &str = "before ";

/// Autovacuum has no user, and a session that is still logging in has no database. A transaction is listed as
/// prepared before it gives up its virtual id, so in this order none slips between the two queries.
const ON_A_PRIMARY: &str = "
SELECT virtualxid, pid FROM pg_locks
WHERE locktype = 'virtualxid' AND virtualxid = virtualtransaction AND pid <> pg_backend_pid() AND pid IN (
    SELECT pid FROM pg_stat_activity WHERE datname = current_database() AND usesysid IS NOT NULL
);
SELECT transaction FROM pg_prepared_xacts WHERE database = current_database()";

/// The lowest id that may be open, and the lowest that the standby has not heard of.
const ON_A_STANDBY: &str = "
SELECT txid_snapshot_xmin(seen), txid_snapshot_xmax(seen) + age((txid_snapshot_xmax(seen) % 4294967296)::text::xid)
FROM txid_current_snapshot() AS seen";

/// The transactions that are open at one moment.
struct Writers {
    names: Vec<String>,
    /// On a standby, whose one name stands for all ids below a number: the lowest that may be open.
    oldest_xid: Option<u64>,
}

impl Writers {
    async fn list(wire: &mut Wire, commons: &Commons, is_standby: bool) -> Outcome<Self> {
        if is_standby {
            let [bounds] = wire.query(&on_catalog(ON_A_STANDBY)).await?;
            let (oldest, next): (u64, u64) = (first(&bounds)?.get(0)?, first(&bounds)?.get(1)?);
            let names = (oldest < next).then(|| format!("{BEFORE}{next}"));
            return Ok(Self { names: names.into_iter().collect(), oldest_xid: Some(oldest) });
        }
        let [running, prepared] = wire.query(&on_catalog(ON_A_PRIMARY)).await?;
        let ours = commons.watcher.processes();
        let others = running.iter().filter(|row| !row.get(1).is_ok_and(|process| ours.contains(&process)));
        let prepared = prepared.iter().map(|row| row.get(0).map(|xid: u32| format!("{PREPARED}{xid}")));
        Ok(Self { names: others.map(|row| row.get(0)).chain(prepared).collect::<Outcome<_>>()?, oldest_xid: None })
    }

    fn includes(&self, name: &str) -> bool {
        match name.strip_prefix(BEFORE).and_then(|bound| bound.parse::<u64>().ok()).zip(self.oldest_xid) {
            Some((bound, oldest)) => oldest < bound,
            None => self.names.iter().any(|open| open == name),
        }
    }

    /// Those of an earlier list that are still open. One that has lost its virtual id may be any that is prepared.
    fn remnant_of(self, earlier: &[String]) -> Self {
        let (mut names, gone): (Vec<_>, Vec<_>) = earlier.iter().cloned().partition(|name| self.includes(name));
        if gone.iter().any(|name| !is_prepared(name)) {
            names.extend(self.names.into_iter().filter(|name| is_prepared(name) && !earlier.contains(name)));
        }
        Self { names, oldest_xid: self.oldest_xid }
    }

    fn may_include(&self, name: &str) -> bool {
        self.includes(name) || (!is_prepared(name) && self.names.iter().any(|open| is_prepared(open)))
    }
}

fn is_prepared(name: &str) -> bool {
    name.starts_with(PREPARED)
}

/// The mark for a reading whose snapshot is still to be taken, given the highest value under an earlier one.
pub async fn advance(
    wire: &mut Wire,
    commons: &Commons,
    plan: &Plan,
    mark: &Mark,
    highest: Option<String>,
) -> Outcome<Mark> {
    let (is_standby, started) = (plan.moment.is_standby, Instant::now());
    let mut open = Writers::list(wire, commons, is_standby).await?;
    let is_worth_waiting = |open: &Writers| {
        let lingering = lock(&commons.lingering);
        !open.names.is_empty() && !open.names.iter().any(|name| lingering.contains(name))
    };
    let patience = if mark.floor().is_none() { FIRST_PATIENCE } else { PATIENCE };
    while highest.is_some() && highest.as_deref() != mark.floor() && is_worth_waiting(&open) {
        if started.elapsed() >= patience {
            *lock(&commons.lingering) = open.names.iter().cloned().collect();
            break;
        }
        tokio::time::sleep(PAUSE).await;
        open = Writers::list(wire, commons, is_standby).await?.remnant_of(&open.names);
    }
    let fresh = highest.map(|value| Candidate { value, awaited: open.names.clone() });
    Ok(mark.advanced(fresh, |name| open.may_include(name)))
}
