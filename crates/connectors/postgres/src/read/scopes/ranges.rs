//! One query for many scattered ranges of pages.

use waybill_relational::Rows;

use super::Query;
use crate::sql::list;

/// Some pages, from `start` up to `end`, of some leaves.
struct Range {
    start: u64,
    end: u64,
    leaves: Vec<u32>,
}

pub struct Ranges {
    ranges: Vec<Range>,
    /// Whether they are read through a partitioned table, and so must say which leaves they are of.
    is_shared: bool,
}

impl Ranges {
    /// `places` are leaves with runs of `width` pages, in order of run.
    pub fn new(places: &[(u32, u32)], width: u32, is_shared: bool) -> Self {
        let mut ranges: Vec<Range> = Vec::new();
        for same_run in places.chunk_by(|a, b| a.1 == b.1) {
            let start = u64::from(same_run[0].1) * u64::from(width);
            let (end, leaves) = (start + u64::from(width), same_run.iter().map(|(leaf, _)| *leaf).collect());
            match ranges.last_mut() {
                Some(last) if last.end == start && last.leaves == leaves => last.end = end,
                _ => ranges.push(Range { start, end, leaves }),
            }
        }
        Self { ranges, is_shared }
    }

    pub fn query(&self, rows: &Rows, fields: &str, tagged_fields: &str) -> Query {
        Query { sql: self.sql(rows, tagged_fields), origin: self.origin(rows, fields) }
    }

    /// The server scans a range whose bounds are parameters, but not one whose bounds come from a join. The offsets
    /// keep it from making the one into the other. An index that served a filter would be searched once a range.
    fn sql(&self, rows: &Rows, fields: &str) -> String {
        let array = |text: fn(&Range) -> String| format!("'{{\"{}\"}}'", self.join(text));
        let (starts, ends) = (array(|it| format!("({},0)", it.start)), array(|it| format!("({},0)", it.end)));
        let leaves = if self.is_shared { array(|it| format!("{{{}}}", list(&it.leaves))) } else { "NULL".to_owned() };
        let ranges = format!(
            "SELECT low, high, CAST(leaves AS pg_catalog.oid[]) AS leaves \
             FROM unnest({starts}::pg_catalog.tid[], {ends}::pg_catalog.tid[], {leaves}::text[]) AS ranges(low, high, leaves)"
        );
        let bounds = ["ctid >= _wb_range.low", "ctid < _wb_range.high"].map(str::to_owned);
        let of_leaves = self.is_shared.then(|| "tableoid = ANY (_wb_range.leaves)".to_owned());
        let found = rows.without_indexes().and(bounds).and(of_leaves).select(fields);
        format!("SELECT found.* FROM ({ranges} OFFSET 0) AS _wb_range, LATERAL ({found} OFFSET 0) AS found")
    }

    fn join(&self, text: fn(&Range) -> String) -> String {
        self.ranges.iter().map(text).collect::<Vec<_>>().join("\",\"")
    }

    fn origin(&self, rows: &Rows, fields: &str) -> String {
        let (start, end) = (self.ranges.first().map_or(0, |it| it.start), self.ranges.last().map_or(0, |it| it.end));
        let span = rows.and([format!("ctid >= '({start},0)'"), format!("ctid < '({end},0)'")]).select(fields);
        let pages: u64 = self.ranges.iter().map(|it| (it.end - it.start) * it.leaves.len() as u64).sum();
        match self.ranges.len() > 1 || self.is_shared {
            true => format!("{span} /* the {pages} of these pages that differed */"),
            false => span,
        }
    }
}
