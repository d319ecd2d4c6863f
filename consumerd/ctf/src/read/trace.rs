//! Finds trace directories, and lists the files that one has and lacks.

use std::collections::BTreeSet;
use std::fs;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use super::damage::Damage;
use crate::account::{Account, Gap, GapKind};
use crate::error::{Doing, Error};
use crate::event::Shape;
use crate::journal::{self, Header, Journal};
use crate::layout::{self, ACCOUNT, ChunkName};

/// The traces in and below `dir`, in order of name.
pub fn find_traces(dir: &Path) -> Result<Vec<PathBuf>, Error> {
    fs::read_dir(dir).doing("read", dir)?;
    let found = find_folders(dir, layout::is_trace);
    match found.is_empty() {
        true if !find_foreign_traces(dir)?.is_empty() => Err(Error::NoJournal(dir.to_owned())),
        true => Err(Error::NoTrace(dir.to_owned())),
        false => Ok(found),
    }
}

/// The same, for the CTF traces that lack a journal.
pub fn find_foreign_traces(dir: &Path) -> Result<Vec<PathBuf>, Error> {
    fs::read_dir(dir).doing("read", dir)?;
    Ok(find_folders(dir, |dir| dir.join(layout::METADATA).is_file() && !layout::is_trace(dir)))
}

/// The folders in and below `dir` that are wanted, in order of name. It follows no link.
pub(crate) fn find_folders(dir: &Path, is_wanted: impl Fn(&Path) -> bool) -> Vec<PathBuf> {
    let (mut found, mut pending) = (Vec::new(), vec![dir.to_owned()]);
    while let Some(dir) = pending.pop() {
        let entries = fs::read_dir(&dir).into_iter().flatten().flatten();
        let folders = entries.filter(|entry| entry.file_type().is_ok_and(|ty| ty.is_dir()));
        let shown = folders.filter(|entry| !entry.file_name().as_encoded_bytes().starts_with(b"."));
        pending.extend(shown.map(|entry| entry.path()));
        if is_wanted(&dir) {
            found.push(dir);
        }
    }
    found.sort();
    found
}

/// Whether the trace's last writer finished it.
pub fn is_closed(dir: &Path) -> bool {
    let open = Trace::open(dir.to_owned(), false, Detail::HeaderOnly, None);
    open.is_ok_and(|trace| trace.account.closed.is_some())
}

/// How much of a journal is read.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Detail {
    Everything,
    /// Enough to count the events, and not to decode them.
    HeaderOnly,
}

/// One trace directory, as it was when it was opened.
#[derive(Debug)]
pub struct Trace {
    pub dir: PathBuf,
    pub journal: Arc<Journal>,
    pub(super) account: Account,
    pub(super) chunks: Vec<Chunk>,
    /// The user named a folder above it, and not the trace itself.
    pub(super) was_found_below: bool,
    /// Why the account could not be read, if it could not.
    pub(super) account_damage: Option<Damage>,
    /// Why the folder does not agree with a closed account, or why the account is open.
    folder_gap: Option<Gap>,
}

#[derive(Debug)]
pub(super) struct Chunk {
    pub name: ChunkName,
    pub path: Arc<Path>,
    pub len: u64,
}

impl Trace {
    /// The snapshots of a recording repeat its classes, so those that `previous` has too are
    /// shared.
    pub(super) fn open(
        dir: PathBuf,
        was_found_below: bool,
        detail: Detail,
        previous: Option<&Trace>,
    ) -> Result<Self, Error> {
        // The account first: if it is a closed one, the files are final.
        let (mut account, account_damage) = match Account::load(&dir) {
            Ok(account) => (account, None),
            Err(error) => (Account::default(), Some(Damage::new(&dir.join(ACCOUNT), 0, error))),
        };
        // Then the sizes: the journal knows the class of every event within them.
        let chunks = ChunkName::list(&dir, "")?.into_iter().filter_map(|(name, path)| {
            let len = fs::metadata(&path).ok().filter(fs::Metadata::is_file)?.len();
            Some(Chunk { name, path: path.into(), len })
        });
        let chunks: Vec<_> = chunks.collect();
        let header = Header::load(&dir)?;
        let mut journal = if detail == Detail::HeaderOnly && header.format > 1 {
            Journal::new(header)
        } else {
            let loaded = journal::load(&dir)?;
            account = loaded.account.unwrap_or(account);
            loaded.journal
        };
        for (id, class) in &mut journal.classes {
            let earlier = previous.and_then(|trace| trace.journal.classes.get(id));
            if let Some(same) = earlier.filter(|&earlier| earlier == class) {
                *class = Arc::clone(same);
            }
        }
        let folder_gap = account_damage.is_none().then(|| check_folder(&dir, &account, &chunks));
        let (journal, folder_gap) = (Arc::new(journal), folder_gap.flatten());
        Ok(Self { dir, journal, account, chunks, was_found_below, account_damage, folder_gap })
    }

    /// Whether `--max-size` has deleted its oldest events.
    pub fn has_lost_its_start(&self) -> bool {
        self.account.overwritten > 0
    }

    /// Those that show in this trace alone.
    pub(super) fn gaps(&self) -> Vec<Gap> {
        let mut gaps = Vec::from_iter(self.folder_gap.clone());
        gaps.extend(self.account.reported_gaps());
        if self.account.closed.is_some() {
            gaps.extend(self.account.family_gaps());
        }
        gaps
    }

    /// By class id.
    pub(super) fn shapes(&self) -> Vec<Option<Shape>> {
        let Journal { classes, damaged, .. } = &*self.journal;
        // Each damaged line may have been a class.
        let ids = 0..(classes.len() + damaged.len()) as u32;
        ids.map(|id| classes.get(&id).cloned().map(Shape::new)).collect()
    }

    /// The first file of each gap in a stream.
    pub(super) fn missing_chunks(&self) -> Vec<PathBuf> {
        let mut names: BTreeSet<_> = self.chunks.iter().map(|chunk| chunk.name).collect();
        let counts = self.account.closed.iter().flat_map(|contents| &contents.chunks);
        names.extend(counts.map(|(&stream, &chunk)| ChunkName { stream, chunk }));
        // `--max-size` deletes the first chunks of a stream, and says so a moment later.
        let keeps_first = !self.account.has_evicted && self.account.closed.is_some();
        let (mut missing, mut expected) = (Vec::new(), None::<ChunkName>);
        for name in names {
            let first = keeps_first.then_some(ChunkName { chunk: 0, ..name });
            let next = expected.filter(|next| next.stream == name.stream).or(first);
            missing.extend(next.filter(|&next| next < name).map(|next| next.visible(&self.dir)));
            expected = Some(ChunkName { chunk: name.chunk.saturating_add(1), ..name });
        }
        // It may have been published since the folder was listed.
        missing.retain(|path| !path.is_file());
        missing
    }
}

fn check_folder(dir: &Path, account: &Account, chunks: &[Chunk]) -> Option<Gap> {
    if let Some(contents) = &account.closed {
        let chunk_bytes = chunks.iter().map(|chunk| chunk.len).fold(0, u64::saturating_add);
        let gap = contents.check(dir, chunk_bytes)?;
        // Otherwise a recorder has reopened the trace since the account was read.
        if Account::load(dir).is_ok_and(|now| now.closed == account.closed) {
            return Some(gap);
        }
    }
    let reason = match layout::is_being_written(dir) {
        true => format!("{dir:?} is still being recorded"),
        false => format!(
            "{dir:?} is not closed: its recorder was killed, it was moved or copied while it was being recorded, or it has lost its account"
        ),
    };
    Some(Gap::new(GapKind::Unclosed, reason))
}
