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

/// For the file at `path`.
struct Message {
    path: PathBuf,
    row_group: Option<Vec<Column>>,
    is_last: bool,
}

pub struct Buffers {
    buffers: Vec<Buffer>,
    bytes: usize,
    /// The draft of a file that gets no last message is deleted.
    sender: SyncSender<Message>,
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
        for buffer in self.buffers.iter_mut().filter(|it| it.bytes > most / 2) {
            self.bytes -= buffer.bytes;
            self.sender.send(buffer.take(false))?;
        }
        Ok(())
    }

    fn finish(&mut self) -> Result<()> {
        self.buffers.iter_mut().try_for_each(|buffer| Ok(self.sender.send(buffer.take(true))?))
    }
}

impl Buffer {
    fn take(&mut self, is_last: bool) -> Message {
        let has_rows = self.bytes + self.new_bytes > 0;
        (self.bytes, self.new_bytes) = (0, 0);
        let row_group = has_rows.then(|| self.columns.iter_mut().map(Column::take).collect());
        Message { path: self.path.clone(), row_group, is_last }
    }
}

fn write_files(receiver: Receiver<Message>) -> Result<()> {
    let mut parts = HashMap::<PathBuf, Part>::default();
    for Message { path, row_group, is_last } in receiver {
        let mut part = match (parts.remove(&path), &row_group) {
            (Some(part), _) => part,
            (None, Some(columns)) => Part::create(path.clone(), columns)?,
            (None, None) => continue,
        };
        row_group.map(|columns| part.write(columns)).transpose()?;
        if is_last {
            part.finish()?;
        } else {
            parts.insert(path, part);
        }
    }
    Ok(())
}
