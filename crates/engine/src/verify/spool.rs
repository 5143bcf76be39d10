//! Sorts any number of records in bounded memory: in runs on disk, which are then merged.

use std::{
    cmp::Reverse,
    collections::{BinaryHeap, binary_heap::PeekMut},
    fs::File,
    io::{self, Read, Seek, SeekFrom, Write},
    path::PathBuf,
};

use waybill_core::source::Scope;

const RUN_RECORDS: usize = 1 << 20;
const BLOCK_RECORDS: usize = 2048;
const RECORD_BYTES: usize = 24;

/// All that is kept of a row.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Record {
    /// The hash of what identifies it.
    pub key: u64,
    /// The hash of all its values.
    pub row: u64,
    pub scope: Scope,
}

/// The records of one side.
pub(super) struct Spool {
    folder: PathBuf,
    /// It has no name, so a crash leaves nothing.
    file: Option<File>,
    runs: usize,
    latest: Vec<Record>,
}

impl Spool {
    pub fn new(folder: PathBuf) -> Self {
        Self { folder, file: None, runs: 0, latest: Vec::new() }
    }

    pub fn len(&self) -> u64 {
        (self.runs * RUN_RECORDS + self.latest.len()) as u64
    }

    pub fn extend(&mut self, records: Vec<Record>) -> io::Result<()> {
        for record in records {
            self.latest.push(record);
            if self.latest.len() == RUN_RECORDS {
                self.write_run()?;
            }
        }
        Ok(())
    }

    fn write_run(&mut self) -> io::Result<()> {
        let file = match &mut self.file {
            Some(file) => file,
            none => {
                none.insert(std::fs::create_dir_all(&self.folder).and_then(|()| tempfile::tempfile_in(&self.folder))?)
            }
        };
        self.latest.sort_unstable_by_key(|record| record.key);
        for block in self.latest.chunks(BLOCK_RECORDS) {
            let words = block.iter().flat_map(|record| [record.key, record.row, record.scope.cast_unsigned()]);
            file.write_all(words.map(u64::to_le_bytes).collect::<Vec<_>>().as_flattened())?;
        }
        self.latest.clear();
        self.runs += 1;
        Ok(())
    }

    /// All the records, in order of key. None may be added afterwards.
    pub fn sorted(&mut self) -> io::Result<Sorted<'_>> {
        self.latest.sort_unstable_by_key(|record| record.key);
        let run = |at| Run { unread: at * RUN_RECORDS..(at + 1) * RUN_RECORDS, block: Vec::new().into_iter() };
        let mut runs: Vec<_> = (0..self.runs).map(run).collect();
        runs.push(Run { unread: 0..0, block: self.latest.clone().into_iter() });
        let (file, mut heads) = (self.file.as_ref(), BinaryHeap::new());
        for (at, run) in runs.iter_mut().enumerate() {
            heads.extend(run.next(file)?.map(|record| Reverse((record, at))));
        }
        Ok(Sorted { file, runs, heads })
    }
}

struct Run {
    /// Its records that are still only in the file.
    unread: std::ops::Range<usize>,
    block: std::vec::IntoIter<Record>,
}

impl Run {
    fn next(&mut self, file: Option<&File>) -> io::Result<Option<Record>> {
        if let Some(mut file) = file.filter(|_| self.block.len() == 0 && !self.unread.is_empty()) {
            let mut bytes = vec![0; BLOCK_RECORDS * RECORD_BYTES];
            file.seek(SeekFrom::Start((self.unread.start * RECORD_BYTES) as u64))?;
            file.read_exact(&mut bytes)?;
            self.unread.start += BLOCK_RECORDS;
            let record = |words: &[[u8; 8]; 3]| {
                let [key, row, scope] = words.map(u64::from_le_bytes);
                Record { key, row, scope: scope.cast_signed() }
            };
            self.block = bytes.as_chunks().0.as_chunks().0.iter().map(record).collect::<Vec<_>>().into_iter();
        }
        Ok(self.block.next())
    }
}

/// A spool's records in order of key.
pub(super) struct Sorted<'a> {
    file: Option<&'a File>,
    runs: Vec<Run>,
    heads: BinaryHeap<Reverse<(Record, usize)>>,
}

impl Sorted<'_> {
    /// The least key that is left.
    pub fn next_key(&self) -> Option<u64> {
        self.heads.peek().map(|Reverse((record, _))| record.key)
    }

    /// Passes the records up to this key, and puts those that have it in `group`.
    pub fn take(&mut self, key: u64, group: &mut Vec<Record>) -> io::Result<()> {
        group.clear();
        while let Some(mut head) = self.heads.peek_mut().filter(|head| head.0.0.key <= key) {
            let Reverse((record, run)) = *head;
            group.extend((record.key == key).then_some(record));
            match self.runs[run].next(self.file)? {
                Some(next) => *head = Reverse((next, run)),
                None => drop(PeekMut::pop(head)),
            }
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::{RUN_RECORDS, Record, Spool};

    #[test]
    fn records_come_back_in_order_from_several_runs() {
        let (folder, mut random) = (tempfile::tempdir().unwrap(), fastrand::Rng::with_seed(7));
        let records: Vec<_> =
            (0..RUN_RECORDS as u64 + 5000).map(|row| Record { key: random.u64(..900_000), row, scope: -1 }).collect();
        let mut spool = Spool::new(folder.path().join("new"));
        spool.extend(records.clone()).unwrap();

        let (mut sorted, mut group, mut found) = (spool.sorted().unwrap(), Vec::new(), vec![false; records.len()]);
        let mut last = None;
        while let Some(key) = sorted.next_key() {
            assert!(last.replace(key) < Some(key));
            sorted.take(key, &mut group).unwrap();
            for record in &group {
                assert_eq!((*record, record.key), (records[record.row as usize], key));
                assert!(!std::mem::replace(&mut found[record.row as usize], true));
            }
        }
        assert!(found.iter().all(|is_found| *is_found));
    }
}
