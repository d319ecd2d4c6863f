//! Keeps the two files that describe the events, the journal and the metadata, up to date.

use std::collections::BTreeMap;
use std::fs::File;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use super::{ctf2, tsdl};
use crate::class::Classes;
use crate::error::{Doing, Error};
use crate::journal::{CtfVersion, Entry, Header, Journal, Tally};
use crate::layout::{self, JOURNAL, METADATA};
use crate::packet::Source;

/// A journal below this size is not worth compacting.
const SMALL: u64 = 32 << 10;
/// Many lines are written about this many bytes at a time.
const WRITE_LEN: usize = 256 << 10;

#[derive(Debug)]
pub struct Description {
    dir: PathBuf,
    header: Header,
    classes: Arc<Classes>,
    journal: File,
    journal_len: u64,
    /// The journal's length when it was last compacted, plus the lines of later classes, which
    /// compacting cannot remove.
    compacted_len: u64,
    /// Lines that the disk has yet to accept.
    backlog: Vec<u8>,
    /// Tallies that the disk has yet to accept. Only the latest of each is kept, however long the
    /// disk is full.
    tallies: BTreeMap<(Source, String), Tally>,
    /// How many classes the journal and the backlog have.
    classes_in_journal: usize,
    /// How many the metadata has, once it has been written.
    classes_in_metadata: Option<usize>,
    metadata_len: u64,
}

impl Description {
    /// Writes the metadata, and a journal that has `entries` after the header and the classes.
    pub fn create(
        dir: &Path,
        header: Header,
        classes: Arc<Classes>,
        entries: impl Iterator<Item = Entry>,
    ) -> Result<Self, Error> {
        let classes_in_journal = classes.count();
        let (journal, journal_len) =
            write_journal(dir, &header, &classes, classes_in_journal, entries)?;
        let mut description = Self {
            dir: dir.to_owned(),
            header,
            classes,
            journal,
            journal_len,
            compacted_len: journal_len,
            backlog: Vec::new(),
            tallies: BTreeMap::new(),
            classes_in_journal,
            classes_in_metadata: None,
            metadata_len: 0,
        };
        description.publish()?;
        Ok(description)
    }

    /// Bytes on disk.
    pub fn footprint(&self) -> u64 {
        self.journal_len + self.metadata_len
    }

    /// Adds a line to the journal, with the next flush.
    pub fn note(&mut self, entry: &Entry) {
        if let Entry::Tally { source, marker, tally } = entry {
            self.tallies.insert((*source, marker.clone()), *tally);
        } else {
            push_line(&mut self.backlog, entry);
        }
    }

    /// Writes the new classes and lines to the journal.
    pub fn flush(&mut self) -> Result<(), Error> {
        for class in self.classes.since(self.classes_in_journal) {
            let len_before = self.backlog.len();
            self.note(&Entry::Class { id: self.classes_in_journal as u32, class });
            self.classes_in_journal += 1;
            self.compacted_len += (self.backlog.len() - len_before) as u64;
            self.write_backlog_from(WRITE_LEN)?;
        }
        self.write_backlog_from(1)?;
        while let Some(((source, marker), tally)) = self.tallies.pop_first() {
            push_line(&mut self.backlog, &Entry::Tally { source, marker, tally });
            self.write_backlog_from(WRITE_LEN)?;
        }
        self.write_backlog_from(1)
    }

    /// Writes the backlog, if it has at least `min_len` bytes.
    fn write_backlog_from(&mut self, min_len: usize) -> Result<(), Error> {
        if self.backlog.len() >= min_len {
            // After a failure, the next attempt writes the same bytes over the same place.
            let written = self.journal.write_all_at(&self.backlog, self.journal_len);
            written.doing("write", &self.dir.join(JOURNAL))?;
            self.journal_len += self.backlog.len() as u64;
            self.backlog.clear();
        }
        Ok(())
    }

    /// Flushes the journal, and makes the metadata describe every class in it. This must come
    /// before readers see an event of a new class.
    pub fn publish(&mut self) -> Result<(), Error> {
        self.flush()?;
        if self.classes_in_metadata != Some(self.classes_in_journal) {
            let classes = &self.classes.since(0)[..self.classes_in_journal];
            let write = match self.header.ctf {
                CtfVersion::V1_8 => tsdl::write_metadata,
                CtfVersion::V2 => ctf2::write_metadata,
            };
            let path = self.dir.join(METADATA);
            let (_, len) = layout::replace(&path, |out| write(out, &self.header, classes))?;
            self.classes_in_metadata = Some(self.classes_in_journal);
            self.metadata_len = len;
        }
        Ok(())
    }

    /// Removes the lines that later ones have replaced, each time the journal has doubled.
    pub fn compact(&mut self) -> Result<(), Error> {
        if self.journal_len > SMALL.max(2 * self.compacted_len) && self.backlog.is_empty() {
            let entries = Journal::load_without_classes(&self.dir)?.into_entries();
            let class_count = self.classes_in_journal;
            (self.journal, self.journal_len) =
                write_journal(&self.dir, &self.header, &self.classes, class_count, entries)?;
            self.compacted_len = self.journal_len;
        }
        Ok(())
    }
}

/// Replaces the journal with the header, the first `class_count` classes and `entries`.
fn write_journal(
    dir: &Path,
    header: &Header,
    classes: &Classes,
    class_count: usize,
    entries: impl Iterator<Item = Entry>,
) -> Result<(File, u64), Error> {
    let classes = classes.since(0).into_iter().take(class_count);
    let classes = classes.zip(0..).map(|(class, id)| Entry::Class { id, class });
    let all = [Entry::Header(header.clone())].into_iter().chain(classes).chain(entries);
    layout::replace(&dir.join(JOURNAL), |out| {
        let mut line = Vec::new();
        for entry in all {
            line.clear();
            push_line(&mut line, &entry);
            out.write_all(&line)?;
        }
        Ok(())
    })
}

fn push_line(lines: &mut Vec<u8>, entry: &Entry) {
    serde_json::to_writer(&mut *lines, entry).expect("entries are plain data");
    lines.push(b'\n');
}
