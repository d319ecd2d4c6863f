//! Begins a trace, or continues one.

use std::fs;
use std::io::ErrorKind;
use std::path::Path;
use std::sync::{Arc, Mutex};

use super::account_file::AccountFile;
use super::folder::Folder;
use super::journal_file::JournalFile;
use super::metadata::Metadata;
use super::overflow::Overflow;
use super::pool::Pool;
use super::space::Space;
use super::streams::Streams;
use super::{Writer, WriterOptions, lock, resume};
use crate::account::{Account, Gap, GapKind, Update};
use crate::class::Classes;
use crate::error::{Doing, Error};
use crate::journal::{self, FORMAT, Header, Loaded};
use crate::layout::{self, JOURNAL};
use crate::read::find_traces;

impl Writer {
    /// Fails, changing nothing, unless `dir` is an empty folder or absent.
    pub fn check_vacant(dir: &Path) -> Result<(), Error> {
        match fs::read_dir(dir).map(|mut entries| entries.next()) {
            Err(error) if error.kind() == ErrorKind::NotFound => Ok(()),
            Err(error) => Err(error).doing("write to", dir),
            Ok(None) => Ok(()),
            Ok(Some(_)) if find_traces(dir).is_ok() => Err(Error::Occupied(dir.to_owned())),
            Ok(Some(_)) => Err(Error::NotEmpty(dir.to_owned())),
        }
    }

    /// Begins a trace of packets that are encoded with `classes`. A failure leaves none of its files.
    pub fn create(
        dir: &Path,
        header: Header,
        classes: Arc<Classes>,
        options: &WriterOptions,
    ) -> Result<Self, Error> {
        Self::check_vacant(dir)?;
        let (folder, account) = (Folder::create(dir)?, Arc::<Mutex<Account>>::default());
        let space = Space::new(dir, &header, options, Arc::clone(&account));
        let begin = || {
            let journal = JournalFile::create(
                dir,
                &header,
                Arc::clone(&classes),
                &space,
                Arc::clone(&account),
            )?;
            let metadata = Metadata::new(dir, &header, Arc::clone(&classes), &space);
            let streams = Streams::new(
                dir,
                &header,
                &classes,
                Arc::clone(&space),
                Pool::new(&space),
                journal,
                metadata,
            );
            let overflow = Overflow::new(dir, &space);
            let writer = Self::new(folder, header, classes, overflow, streams, space, account);
            writer.streams.publish_classes()?;
            lock(&writer.account_file).store()?;
            Ok(writer)
        };
        // The first failure is the one to report.
        begin().inspect_err(|_| _ = layout::remove_trace(dir))
    }

    /// Continues a trace, with all that its last writer wrote whole. One of an older format becomes
    /// one of the present format.
    pub fn resume(dir: &Path, options: &WriterOptions) -> Result<Self, Error> {
        let folder = Folder::open(dir)?;
        let Loaded { journal, account, len } = journal::load(dir)?;
        let is_old_format = account.is_some();
        let mut account = account.map_or_else(|| Account::load(dir), Ok)?;
        let (was_closed, chunk_bytes) = (account.closed.is_some(), layout::chunk_bytes(dir, "")?);
        for gap in take_over(&mut account, dir, chunk_bytes, options) {
            account.apply(Update::Gap(gap));
        }
        let classes = Arc::new(Classes::default());
        for (id, class) in journal.classes {
            if classes.intern(Arc::unwrap_or_clone(class)).0 != id {
                return Err(Error::Headless(dir.join(JOURNAL)));
            }
        }

        let (header, account) =
            (Header { format: FORMAT, ..journal.header }, Arc::new(Mutex::new(account)));
        let space = Space::new(dir, &header, options, Arc::clone(&account));
        resume::remove_replacements(dir)?;
        let journal = JournalFile::resume(
            dir,
            &header,
            Arc::clone(&classes),
            &space,
            Arc::clone(&account),
            len,
        )?;
        let mut metadata = Metadata::new(dir, &header, Arc::clone(&classes), &space);
        let mut overflow = Overflow::resume(dir, &space)?;
        // Until the chunks have been scanned, the space does not know of them.
        let unscanned = space.claim_existing(chunk_bytes + layout::chunk_bytes(dir, ".")?);
        // On a full disk the events are worth more than their description for other readers, which the
        // next publication tries again.
        _ = metadata.publish(classes.count());
        resume::salvage_drafts(dir)?;
        drop(unscanned);
        let pool = resume::scan(dir, &mut overflow, &space)?;
        let streams =
            Streams::new(dir, &header, &classes, Arc::clone(&space), pool, journal, metadata);
        let mut writer = Self::new(folder, header, classes, overflow, streams, space, account);
        *writer.is_closed.get_mut() = was_closed;
        if is_old_format {
            // The counts must be in their new place before they leave the old one.
            writer.store_account()?;
            writer.streams.journal().upgrade()?;
        }
        Ok(writer)
    }

    fn new(
        folder: Folder,
        header: Header,
        classes: Arc<Classes>,
        overflow: Overflow,
        streams: Streams,
        space: Arc<Space>,
        account: Arc<Mutex<Account>>,
    ) -> Self {
        let account_file =
            AccountFile::new(folder.path(), header.uuid, &space, Arc::clone(&account));
        Self {
            folder,
            header,
            classes,
            turns: Default::default(),
            overflow: overflow.into(),
            streams,
            account_file: account_file.into(),
            space,
            account,
            is_closed: false.into(),
        }
    }
}

/// Makes a stored account an open one, and gives what can no longer be trusted in it.
fn take_over(
    account: &mut Account,
    dir: &Path,
    chunk_bytes: u64,
    options: &WriterOptions,
) -> Vec<Gap> {
    let mut gaps = Vec::new();
    match account.closed.take() {
        Some(contents) => gaps.extend(contents.check(dir, chunk_bytes)),
        None if options.max_size.is_some() => {
            // It may have been killed before it could store that.
            account.has_evicted = true;
            let reason = "a recorder was killed, and may not have counted all that it deleted for --max-size";
            gaps.push(Gap::new(GapKind::RecorderKilled, reason));
        }
        None => {}
    }
    if std::mem::take(&mut account.is_abridged) {
        let reason = "the counts were abridged for lack of room, so some may have been added twice";
        gaps.push(Gap::new(GapKind::WriteFailed, reason));
    }
    gaps
}
