//! One CTF stream, published a whole packet at a time.
//!
//! An append that is cut short by `kill -9` makes CTF readers reject the trace. So packets go to a
//! hidden draft, which is renamed into view. A slow stream would get a file for each renaming, so
//! until a chunk is full the draft catches up with the visible file and the two swap names.

use std::fs::{self, File};
use std::io::{self, Read, Seek, SeekFrom};
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};

use nix::fcntl::{AT_FDCWD, RenameFlags, renameat2};
use uuid::Uuid;

use crate::error::{Doing, Error};
use crate::layout::{ChunkName, private_file};
use crate::packet::Packet;

/// How much of a source a trace holds.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Progress {
    /// The end of what its packets cover.
    pub position: u64,
    /// How many of its drops the streams show.
    pub discarded: u64,
}

/// A chunk that will not change again.
#[derive(Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Sealed {
    pub last_ts: u64,
    pub path: PathBuf,
    pub bytes: u64,
    pub events: u64,
}

#[derive(Debug)]
pub struct Stream {
    name: ChunkName,
    /// Open only between an append and the next publication, so idle streams hold no descriptor.
    draft: Option<File>,
    draft_len: u64,
    visible_len: u64,
    chunk_events: u64,
    packets: u64,
    discarded: u64,
    last_ts: u64,
    /// That of its present source.
    pub progress: Progress,
    /// An empty packet must stay the last.
    pub ended: bool,
}

impl Stream {
    pub fn new(id: u64) -> Self {
        Self {
            name: ChunkName { stream: id, chunk: 0 },
            draft: None,
            draft_len: 0,
            visible_len: 0,
            chunk_events: 0,
            packets: 0,
            discarded: 0,
            last_ts: 0,
            progress: Progress::default(),
            ended: false,
        }
    }

    /// That of the chunk that is being written.
    pub(crate) fn name(&self) -> ChunkName {
        self.name
    }

    pub fn last_ts(&self) -> u64 {
        self.last_ts
    }

    pub fn is_empty(&self) -> bool {
        self.packets == 0
    }

    pub fn chunk_len(&self) -> u64 {
        self.draft_len.max(self.visible_len)
    }

    /// How much the draft must copy before it takes another packet.
    pub fn lag(&self) -> u64 {
        self.visible_len.saturating_sub(self.draft_len)
    }

    /// What the open chunk takes on disk.
    pub fn footprint(&self) -> u64 {
        self.draft_len + self.visible_len
    }

    /// Writes the packet to the draft, whole or not at all.
    pub fn append(&mut self, dir: &Path, uuid: Uuid, packet: &mut Packet) -> Result<(), Error> {
        // Readers cannot tell how many drops precede a stream, so its first packet shows none.
        let news = if self.is_empty() {
            0
        } else {
            packet.discarded.saturating_sub(self.progress.discarded)
        };
        let mut head = packet.head();
        head.uuid = uuid.into_bytes();
        head.stream_instance_id = self.name.stream.into();
        head.packet_seq_num = self.packets.into();
        head.events_discarded = self.discarded.saturating_add(news).into();
        head.source_discarded = (self.progress.discarded + news).into();

        self.write(dir, packet.sealed(&head)).map_err(|cause| {
            self.cut_back(dir);
            Error::Io { action: "write", path: self.name.visible(dir), cause }
        })?;
        self.packets += 1;
        self.chunk_events += u64::from(packet.events());
        self.discarded = head.events_discarded.get();
        self.progress.discarded += news;
        self.progress.position = self.progress.position.max(packet.covers.end);
        self.last_ts = packet.last_ts();
        self.ended = packet.events() == 0;
        Ok(())
    }

    fn write(&mut self, dir: &Path, bytes: &[u8]) -> io::Result<()> {
        let draft = match &mut self.draft {
            Some(draft) => draft,
            closed => closed.insert(private_file().create(true).open(self.name.draft(dir))?),
        };
        if self.draft_len < self.visible_len {
            let mut visible = File::open(self.name.visible(dir))?;
            visible.seek(SeekFrom::Start(self.draft_len))?;
            draft.seek(SeekFrom::Start(self.draft_len))?;
            io::copy(&mut visible.take(self.visible_len - self.draft_len), draft)?;
            self.draft_len = self.visible_len;
        }
        draft.write_all_at(bytes, self.draft_len)?;
        self.draft_len += bytes.len() as u64;
        Ok(())
    }

    /// Removes what a failed write left in the draft.
    fn cut_back(&mut self, dir: &Path) {
        if self.draft_len > self.visible_len {
            // Shrinking needs no space. If it fails all the same, the next write covers the remains.
            _ = self.draft.as_ref().map(|draft| draft.set_len(self.draft_len));
        } else {
            self.drop_draft(dir);
        }
    }

    fn drop_draft(&mut self, dir: &Path) {
        (self.draft, self.draft_len) = (None, 0);
        // There may be none, and one that stays is passed over by every reader.
        _ = fs::remove_file(self.name.draft(dir));
    }

    /// Shows readers all that was appended.
    pub fn publish(&mut self, dir: &Path) -> Result<(), Error> {
        if self.draft_len <= self.visible_len {
            return Ok(());
        }
        let (draft, visible) = (self.name.draft(dir), self.name.visible(dir));
        let swap = || renameat2(AT_FDCWD, &draft, AT_FDCWD, &visible, RenameFlags::RENAME_EXCHANGE);
        if self.visible_len > 0 && swap().is_ok() {
            std::mem::swap(&mut self.draft_len, &mut self.visible_len);
        } else {
            fs::rename(&draft, &visible).doing("publish", &visible)?;
            self.visible_len = std::mem::take(&mut self.draft_len);
        }
        self.draft = None;
        Ok(())
    }

    /// Publishes the chunk for the last time and moves on to the next.
    pub fn seal(&mut self, dir: &Path) -> Result<Option<Sealed>, Error> {
        self.publish(dir)?;
        self.drop_draft(dir);
        if self.visible_len == 0 {
            return Ok(None);
        }
        let sealed = Sealed {
            last_ts: self.last_ts,
            path: self.name.visible(dir),
            bytes: std::mem::take(&mut self.visible_len),
            events: std::mem::take(&mut self.chunk_events),
        };
        self.name.chunk += 1;
        Ok(Some(sealed))
    }
}
