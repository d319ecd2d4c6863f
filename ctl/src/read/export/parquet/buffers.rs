//! The rows of all files on their way to disk. A thread of its own encodes and writes them.

use std::path::PathBuf;
use std::sync::mpsc::{self, Receiver, SyncSender};

use anyhow::{Context, Result};
use foldhash::HashMap;

use super::column::Column;
use super::part::Part;

/// All files together buffer about this much. The fullest are written when they have more.
const BUDGET: usize = 12 << 20;
/// A buffer is measured when its rows seem to have added this much.
const MEASURING_STEP: usize = 4 << 10;
/// About what a number takes in a column.
const CELL_BYTES: usize = 10;

struct Buffer {
    path: PathBuf,
    columns: Vec<Column>,
    /// When it was last measured.
    bytes: usize,
    /// An estimate of what has been added since.
    new_bytes: usize,
}

/// A row group of the file at a path.
type Rows = (PathBuf, Vec<Column>);

pub struct Buffers {
    buffers: Vec<Buffer>,
    bytes: usize,
    /// `None` says that all has been sent. Without that, the drafts are deleted.
    sender: SyncSender<Option<Rows>>,
}

impl Buffers {
    /// Writes the files that `fill` gives rows to.
    pub fn write(fill: impl FnOnce(&mut Self) -> Result<()>) -> Result<()> {
        let (sender, receiver) = mpsc::sync_channel(0);
        let writer = std::thread::Builder::new().spawn(|| write_files(receiver));
        let writer = writer.context("cannot start a thread")?;
        let mut buffers = Self { buffers: Vec::new(), bytes: 0, sender };
        let filled = fill(&mut buffers).and_then(|()| buffers.finish());
        drop(buffers);
        // If the thread has failed, the filling has too, and does not know why.
        writer.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic)).and(filled)
    }

    /// Returns the file's number.
    pub fn add_file(&mut self, path: PathBuf, columns: Vec<Column>) -> usize {
        self.buffers.push(Buffer { path, columns, bytes: 0, new_bytes: 0 });
        self.buffers.len() - 1
    }

    /// `fill` adds a value to each column. Its strings and lists have about `bytes`.
    #[inline]
    pub fn add_row(
        &mut self,
        file: usize,
        bytes: usize,
        fill: impl FnOnce(&mut [Column]),
    ) -> Result<()> {
        let buffer = &mut self.buffers[file];
        fill(&mut buffer.columns);
        buffer.new_bytes += bytes + CELL_BYTES * buffer.columns.len();
        if buffer.new_bytes < MEASURING_STEP { Ok(()) } else { self.keep_to_budget(file) }
    }

    fn keep_to_budget(&mut self, file: usize) -> Result<()> {
        let buffer = &mut self.buffers[file];
        let bytes = buffer.columns.iter().map(Column::buffered_bytes).sum();
        self.bytes += bytes - buffer.bytes;
        (buffer.bytes, buffer.new_bytes) = (bytes, 0);
        if self.bytes <= BUDGET {
            return Ok(());
        }
        // Writing only the very fullest would mean a search of all the files for each small write.
        let most = self.buffers.iter().map(|it| it.bytes).max().unwrap_or(0);
        self.send(|buffer| buffer.bytes > most / 2)
    }

    fn send(&mut self, is_due: impl Fn(&Buffer) -> bool) -> Result<()> {
        for buffer in self.buffers.iter_mut().filter(|it| is_due(it)) {
            self.bytes -= buffer.bytes;
            (buffer.bytes, buffer.new_bytes) = (0, 0);
            let columns = buffer.columns.iter_mut().map(Column::take).collect();
            self.sender.send(Some((buffer.path.clone(), columns)))?;
        }
        Ok(())
    }

    fn finish(&mut self) -> Result<()> {
        self.send(|buffer| buffer.bytes + buffer.new_bytes > 0)?;
        Ok(self.sender.send(None)?)
    }
}

fn write_files(receiver: Receiver<Option<Rows>>) -> Result<()> {
    let mut parts = HashMap::<PathBuf, Part>::default();
    for message in receiver {
        let Some((path, columns)) = message else {
            return parts.into_values().try_for_each(Part::finish);
        };
        let part = match parts.entry(path) {
            std::collections::hash_map::Entry::Occupied(known) => known.into_mut(),
            std::collections::hash_map::Entry::Vacant(place) => {
                let part = Part::create(place.key().clone(), &columns)?;
                place.insert(part)
            }
        };
        part.write(columns)?;
    }
    Ok(())
}
