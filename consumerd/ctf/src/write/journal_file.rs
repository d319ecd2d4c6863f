//! Appends to the journal, and keeps its names within a part of `--max-size`.

use std::collections::HashSet;
use std::fs::File;
use std::io::{self, Write};
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};

use super::lock;
use super::space::{Claim, Space};
use crate::account::{Account, Update};
use crate::class::Classes;
use crate::error::{Doing, Error};
use crate::journal::{Entry, Header, Lines};
use crate::layout::{self, JOURNAL};

/// Many classes are written about this many bytes at a time.
const WRITE_LEN: usize = 256 << 10;
/// While the disk is full, so many bytes of names wait for it.
const MAX_BACKLOG_LEN: usize = 16 << 20;

/// A *name* is any line but the header and the classes. A trace can be read without them.
#[derive(Debug)]
pub struct JournalFile {
    dir: PathBuf,
    header: Header,
    classes: Arc<Classes>,
    space: Arc<Space>,
    account: Arc<Mutex<Account>>,
    file: File,
    /// As long as the file.
    claim: Claim,
    class_count: usize,
    names_len: u64,
    /// Of the names that were added since the journal was last trimmed.
    new_names_len: u64,
    /// Names that the disk has yet to accept.
    backlog: Vec<u8>,
}

impl JournalFile {
    pub fn create(
        dir: &Path,
        header: &Header,
        classes: Arc<Classes>,
        space: &Arc<Space>,
        account: Arc<Mutex<Account>>,
    ) -> Result<Self, Error> {
        let (line, mut claim) = (line_of(&Entry::Header(header.clone())), space.claim_existing(0));
        let file = claim.replace(&dir.join(JOURNAL), |out| out.write_all(&line))?;
        let (dir, header, space) = (dir.to_owned(), header.clone(), Arc::clone(space));
        let (class_count, names_len, new_names_len, backlog) = Default::default();
        Ok(Self {
            dir,
            header,
            classes,
            space,
            account,
            file,
            claim,
            class_count,
            names_len,
            new_names_len,
            backlog,
        })
    }

    /// Continues a journal that has all of `classes`, and whole lines up to `len`.
    pub fn resume(
        dir: &Path,
        header: &Header,
        classes: Arc<Classes>,
        space: &Arc<Space>,
        account: Arc<Mutex<Account>>,
        len: u64,
    ) -> Result<Self, Error> {
        let path = dir.join(JOURNAL);
        let file = layout::private_file().open(&path).doing("write", &path)?;
        file.set_len(len).doing("write", &path)?;
        let class_lines = classes.since(0).into_iter().zip(0..);
        let classes_len: usize =
            class_lines.map(|(class, id)| line_of(&Entry::Class { id, class }).len()).sum();
        let names_len = len.saturating_sub(classes_len as u64);
        Ok(Self {
            dir: dir.to_owned(),
            header: header.clone(),
            class_count: classes.count(),
            classes,
            space: Arc::clone(space),
            account,
            file,
            claim: space.claim_existing(len),
            names_len,
            new_names_len: names_len,
            backlog: Vec::new(),
        })
    }

    pub fn len(&self) -> u64 {
        self.claim.bytes()
    }

    /// How many classes the file has.
    pub fn class_count(&self) -> usize {
        self.class_count
    }

    /// Adds a name, with the next flush.
    pub fn note(&mut self, entry: &Entry) {
        if self.backlog.len() < MAX_BACKLOG_LEN {
            self.backlog.extend(line_of(entry));
        } else {
            self.warn_of_lost_names("while the trace could not be written");
        }
    }

    /// Writes the new classes and names.
    pub fn flush(&mut self) -> Result<(), Error> {
        let mut new_classes = self.classes.since(self.class_count).into_iter().peekable();
        while new_classes.peek().is_some() {
            let (mut lines, mut next_id) = (Vec::new(), self.class_count);
            while lines.len() < WRITE_LEN
                && let Some(class) = new_classes.next()
            {
                lines.extend(line_of(&Entry::Class { id: next_id as u32, class }));
                next_id += 1;
            }
            self.append(&lines)?;
            self.class_count = next_id;
        }
        if self.backlog.is_empty() {
            return Ok(());
        }
        self.fit_backlog()?;
        let backlog = std::mem::take(&mut self.backlog);
        if let Err(error) = self.append(&backlog) {
            self.backlog = backlog;
            return Err(error);
        }
        self.names_len += backlog.len() as u64;
        self.new_names_len += backlog.len() as u64;
        Ok(())
    }

    /// Writes all the lines, or none.
    fn append(&mut self, lines: &[u8]) -> Result<(), Error> {
        let len = self.len();
        self.claim.grow_to(len + lines.len() as u64)?;
        let written = self.file.write_all_at(lines, len);
        if written.is_err() {
            // Shrinking needs no space. If it fails all the same, the next lines cover the remains.
            _ = self.file.set_len(len);
            self.claim.shrink_to(len);
        }
        written.doing("write", &self.dir.join(JOURNAL))
    }

    /// Names may take a quarter of the trace. Those of the processes that ended first make way, as
    /// their events do. If that is not enough, the newest are left out.
    fn fit_backlog(&mut self) -> Result<(), Error> {
        let (most, backlog_len) = (self.space.share() / 4, self.backlog.len() as u64);
        if self.names_len + backlog_len > most && self.new_names_len > most / 4 {
            let running: HashSet<u32> = lock(&self.account).running_pids().collect();
            let excess = self.names_len + backlog_len - most * 2 / 3;
            self.rewrite(excess, |pid| !running.contains(&pid))?;
        }
        let room = most.saturating_sub(self.names_len);
        if backlog_len > room {
            let last_end = memchr::memrchr(b'\n', &self.backlog[..room as usize]);
            self.backlog.truncate(last_end.map_or(0, |end| end + 1));
            self.warn_of_lost_names("to stay within --max-size");
        }
        Ok(())
    }

    fn warn_of_lost_names(&self, why: &str) {
        let warning =
            format!("the names of some processes, threads or functions were left out {why}");
        lock(&self.account).apply(Update::Warning(warning));
    }

    /// Gives the journal this build's header, and removes the lines that only older formats have.
    pub fn upgrade(&mut self) -> Result<(), Error> {
        self.rewrite(0, |_| false)
    }

    /// Replaces the journal, without the first `excess` bytes of names whose process `has_ended`.
    fn rewrite(&mut self, excess: u64, has_ended: impl Fn(u32) -> bool) -> Result<(), Error> {
        let (dir, header, old_len) = (&self.dir, &self.header, self.len());
        let copy = |out: &mut dyn Write| {
            out.write_all(&line_of(&Entry::Header(header.clone())))?;
            let (_, mut lines) = Lines::open(dir).map_err(io::Error::other)?;
            let mut removed = 0;
            while let Some(line) = lines.next().map_err(io::Error::other)? {
                let Ok(entry) = serde_json::from_slice::<Entry>(line) else { continue };
                if removed < excess && entry.process().is_some_and(&has_ended) {
                    removed += line.len() as u64;
                } else {
                    out.write_all(line)?;
                }
            }
            Ok(())
        };
        self.file = self.claim.replace(&dir.join(JOURNAL), copy)?;
        self.names_len = (self.names_len + self.len()).saturating_sub(old_len);
        self.new_names_len = 0;
        Ok(())
    }
}

fn line_of(entry: &Entry) -> Vec<u8> {
    let mut line = serde_json::to_vec(entry).expect("entries are plain data");
    line.push(b'\n');
    line
}
