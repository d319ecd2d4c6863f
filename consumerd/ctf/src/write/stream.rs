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
use zerocopy::FromBytes;

use crate::error::{Doing, Error};
use crate::layout::{ChunkName, private_file};
use crate::packet::Head;

/// A chunk that will not change again.
#[derive(Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Sealed {
    pub last_ts: u64,
    pub path: PathBuf,
    pub bytes: u64,
    pub events: u64,
}

/// What must be known of a stream to choose it, or to make room.
#[derive(Clone, Copy, Debug)]
pub struct Status {
    /// When its last packet ends. `None` if it has no packet.
    pub last_ts: Option<u64>,
    /// What the open chunk and its draft take on disk.
    pub footprint: u64,
}

/// It holds no file descriptor between writes.
#[derive(Debug)]
pub struct Stream {
    name: ChunkName,
    draft_len: u64,
    visible_len: u64,
    chunk_events: u64,
    packets: u64,
    /// The `events_discarded` of its last packet.
    discarded: u64,
    last_ts: Option<u64>,
}

impl Stream {
    pub fn new(id: u64) -> Self {
        Self::resume(ChunkName { stream: id, chunk: 0 }, None)
    }

    /// Continues a stream with the chunk `name`, after the packet that has the head `last`.
    pub fn resume(name: ChunkName, last: Option<Head>) -> Self {
        Self {
            name,
            draft_len: 0,
            visible_len: 0,
            chunk_events: 0,
            packets: last.map_or(0, |head| head.packet_seq_num.get().saturating_add(1)),
            discarded: last.map_or(0, |head| head.events_discarded.get()),
            last_ts: last.map(|head| head.timestamp_end.get()),
        }
    }

    /// The name of the chunk that is being written.
    pub(crate) fn name(&self) -> ChunkName {
        self.name
    }

    pub fn status(&self) -> Status {
        Status { last_ts: self.last_ts, footprint: self.draft_len + self.visible_len }
    }

    /// How many of `drops` the next packet can show. Readers cannot tell how many drops precede a
    /// stream, so its first packet shows none.
    pub fn drops_to_show(&self, drops: u64) -> u64 {
        if self.packets == 0 { 0 } else { drops }
    }

    pub fn has_unpublished(&self) -> bool {
        self.draft_len > self.visible_len
    }

    pub fn chunk_len(&self) -> u64 {
        self.draft_len.max(self.visible_len)
    }

    /// How much the draft must copy before it takes another packet.
    pub fn lag(&self) -> u64 {
        self.visible_len.saturating_sub(self.draft_len)
    }

    /// Completes the heads of encoded packets, and writes them to the draft, all or none. The first
    /// shows `new_drops` more drops than the packet before it.
    pub fn append(
        &mut self,
        dir: &Path,
        uuid: Uuid,
        packets: &mut [u8],
        new_drops: u64,
    ) -> Result<(), Error> {
        let discarded = self.discarded.saturating_add(new_drops);
        let (mut sequence, mut events, mut last_ts) = (self.packets, 0, self.last_ts);
        let mut offset = 0;
        while let Ok((head, _)) = Head::mut_from_prefix(&mut packets[offset..]) {
            head.uuid = uuid.into_bytes();
            head.stream_instance_id = self.name.stream.into();
            head.packet_seq_num = sequence.into();
            head.events_discarded = discarded.into();
            sequence = sequence.wrapping_add(1);
            events += u64::from(head.event_count.get());
            last_ts = Some(head.timestamp_end.get());
            offset += (head.packet_size.get() / 8) as usize;
        }
        if let Err(cause) = self.write(dir, packets) {
            self.cut_back(dir);
            return Err(Error::Io { action: "write", path: self.name.visible(dir), cause });
        }
        self.packets = sequence;
        self.chunk_events += events;
        self.discarded = discarded;
        self.last_ts = last_ts;
        Ok(())
    }

    fn write(&mut self, dir: &Path, bytes: &[u8]) -> io::Result<()> {
        let mut draft = private_file().create(true).open(self.name.draft(dir))?;
        if self.draft_len < self.visible_len {
            let mut visible = File::open(self.name.visible(dir))?;
            visible.seek(SeekFrom::Start(self.draft_len))?;
            draft.seek(SeekFrom::Start(self.draft_len))?;
            io::copy(&mut visible.take(self.visible_len - self.draft_len), &mut draft)?;
            self.draft_len = self.visible_len;
        }
        draft.write_all_at(bytes, self.draft_len)?;
        self.draft_len += bytes.len() as u64;
        Ok(())
    }

    /// Removes what a failed write left in the draft.
    fn cut_back(&mut self, dir: &Path) {
        if self.has_unpublished() {
            // Shrinking needs no space. If it fails all the same, the next write covers the
            // remains.
            let draft = private_file().open(self.name.draft(dir));
            _ = draft.and_then(|draft| draft.set_len(self.draft_len));
        } else {
            self.drop_draft(dir);
        }
    }

    fn drop_draft(&mut self, dir: &Path) {
        self.draft_len = 0;
        // There may be none, and one that stays is passed over by every reader.
        _ = fs::remove_file(self.name.draft(dir));
    }

    /// Shows readers all that was appended.
    pub fn publish(&mut self, dir: &Path) -> Result<(), Error> {
        if !self.has_unpublished() {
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
            last_ts: self.last_ts.unwrap_or_default(),
            path: self.name.visible(dir),
            bytes: std::mem::take(&mut self.visible_len),
            events: std::mem::take(&mut self.chunk_events),
        };
        self.name.chunk += 1;
        Ok(Some(sealed))
    }
}
