//! Keeps the journal and the metadata in step with the classes in use.

use std::collections::BTreeMap;
use std::fs::File;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};

use super::{ctf2, tsdl};
use crate::class::Classes;
use crate::error::{Doing, Error};
use crate::journal::{CtfVersion, Entry, Header, Journal, Tally};
use crate::layout::{self, JOURNAL, METADATA};
use crate::packet::Source;

/// A journal below this size is not worth compacting.
const SMALL: u64 = 32 << 10;

#[derive(Debug)]
pub struct Ledger {
    dir: PathBuf,
    file: File,
    len: u64,
    compacted_len: u64,
    /// Lines that the disk has yet to accept.
    backlog: Vec<u8>,
    /// Only the latest of each waits, however long the disk is full.
    tallies: BTreeMap<(Source, String), Tally>,
    classes_noted: usize,
    classes_described: Option<usize>,
    metadata_len: u64,
}

impl Ledger {
    /// Begins a journal with `entries`, among which are the first `classes_noted` classes.
    pub fn create(dir: &Path, entries: &[Entry], classes_noted: usize) -> Result<Self, Error> {
        let (file, len) = rewrite(dir, entries)?;
        Ok(Self {
            dir: dir.to_owned(),
            file,
            len,
            compacted_len: len,
            backlog: Vec::new(),
            tallies: BTreeMap::new(),
            classes_noted,
            classes_described: None,
            metadata_len: 0,
        })
    }

    pub fn footprint(&self) -> u64 {
        self.len + self.metadata_len
    }

    pub fn note(&mut self, entry: &Entry) {
        match entry {
            Entry::Tally { source, marker, tally } => {
                _ = self.tallies.insert((*source, marker.clone()), *tally)
            }
            _ => push_line(&mut self.backlog, entry),
        }
    }

    /// Writes the new classes and notes to the journal.
    pub fn flush(&mut self, classes: &Classes) -> Result<(), Error> {
        for class in classes.since(self.classes_noted) {
            self.note(&Entry::Class { id: self.classes_noted as u32, class });
            self.classes_noted += 1;
        }
        self.write_backlog()?;
        for ((source, marker), tally) in std::mem::take(&mut self.tallies) {
            push_line(&mut self.backlog, &Entry::Tally { source, marker, tally });
        }
        self.write_backlog()
    }

    fn write_backlog(&mut self) -> Result<(), Error> {
        if self.backlog.is_empty() {
            return Ok(());
        }
        // After a failure, the next attempt writes the same bytes over the same place.
        self.file.write_all_at(&self.backlog, self.len).doing("write", &self.dir.join(JOURNAL))?;
        self.len += self.backlog.len() as u64;
        self.backlog.clear();
        Ok(())
    }

    /// Makes the metadata describe every class in the journal.
    pub fn describe(&mut self, header: &Header, classes: &Classes) -> Result<(), Error> {
        if self.classes_described != Some(self.classes_noted) {
            let classes = &classes.since(0)[..self.classes_noted];
            let metadata = match header.ctf {
                CtfVersion::V1_8 => tsdl::metadata(header, classes),
                CtfVersion::V2 => ctf2::metadata(header, classes),
            };
            layout::replace(&self.dir.join(METADATA), metadata.as_bytes())?;
            self.classes_described = Some(self.classes_noted);
            self.metadata_len = metadata.len() as u64;
        }
        Ok(())
    }

    /// Sheds replaced lines each time the journal has doubled.
    pub fn compact(&mut self) -> Result<(), Error> {
        if self.len > SMALL.max(2 * self.compacted_len) && self.backlog.is_empty() {
            (self.file, self.len) = rewrite(&self.dir, &Journal::load(&self.dir)?.into_entries())?;
            self.compacted_len = self.len;
        }
        Ok(())
    }
}

fn rewrite(dir: &Path, entries: &[Entry]) -> Result<(File, u64), Error> {
    let mut lines = Vec::new();
    entries.iter().for_each(|entry| push_line(&mut lines, entry));
    Ok((layout::replace(&dir.join(JOURNAL), &lines)?, lines.len() as u64))
}

fn push_line(lines: &mut Vec<u8>, entry: &Entry) {
    serde_json::to_writer(&mut *lines, entry).expect("entries are plain data");
    lines.push(b'\n');
}
