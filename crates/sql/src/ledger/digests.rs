//! `_wb_digests`: for each lane, the engine's log of its scopes' digests.

use waybill_core::{LaneState, LogicalType, Result, destination::DigestRecord};

use super::{DIGESTS, Ledger, fields, is_counted};
use crate::dialect::list;

pub(super) const COLUMNS: [(&str, LogicalType); 6] = [
    ("lane", LogicalType::Text),
    ("epoch", LogicalType::Int64),
    ("package", LogicalType::Int64),
    ("piece", LogicalType::Int64),
    ("starts_afresh", LogicalType::Boolean),
    ("digests", LogicalType::Text),
];

/// A record is cut into pieces of this size, or the warehouse's limit.
const PIECE_BYTES: usize = 1 << 20;

impl Ledger<'_> {
    pub async fn digests(&self, state: &LaneState) -> Result<Vec<String>> {
        let query = format!(
            "SELECT piece, CASE WHEN starts_afresh THEN 1 ELSE 0 END, digests FROM {} WHERE {} AND {} \
             ORDER BY epoch, package, piece",
            self.table(DIGESTS),
            self.is_of(state),
            is_counted(state),
        );
        let mut records = Vec::<String>::new();
        for [piece, starts_afresh, text] in self.session.rows(&query).await?.into_iter().map(fields) {
            match records.last_mut() {
                Some(record) if piece != "0" => *record += &text,
                _ if starts_afresh == "1" => records = vec![text],
                _ => records.push(text),
            }
        }
        Ok(records)
    }

    /// Adds records, each with the state that its package brings its lane to.
    pub async fn add_digests(&self, records: &[(&LaneState, &DigestRecord)]) -> Result<()> {
        let (dialect, piece_bytes) = (self.dialect(), PIECE_BYTES.min(self.capabilities.max_value_bytes));
        let mut rows = Vec::new();
        for (state, DigestRecord { sequence, starts_afresh, text }) in records {
            let (lane, epoch) = (dialect.text(&state.lane), state.position.epoch);
            for (piece, text) in text.as_bytes().chunks(piece_bytes).enumerate() {
                let text = dialect.text(&String::from_utf8_lossy(text));
                rows.push(format!("({lane}, {epoch}, {sequence}, {piece}, {starts_afresh}, {text})"));
            }
        }
        if rows.is_empty() {
            return Ok(());
        }
        self.session.execute(&format!("INSERT INTO {} VALUES {}", self.table(DIGESTS), list(rows))).await.map(drop)
    }

    /// Deletes what those of these records that start afresh have made needless.
    pub async fn prune_digests(&self, records: &[(&LaneState, &DigestRecord)]) -> Result<()> {
        let before = |(state, record): &(&LaneState, &DigestRecord)| {
            let (lane, epoch, sequence) = (self.is_of(state), state.position.epoch, record.sequence);
            format!("({lane} AND (epoch < {epoch} OR (epoch = {epoch} AND package < {sequence})))")
        };
        let needless: Vec<_> = records.iter().filter(|(_, record)| record.starts_afresh).map(before).collect();
        if needless.is_empty() {
            return Ok(());
        }
        self.session.execute(&format!("DELETE FROM {} WHERE {}", self.table(DIGESTS), needless.join(" OR "))).await?;
        Ok(())
    }
}
