//! Steps through packets that follow each other in time, around any damage.

use std::io::{self, ErrorKind};
use std::ops::Range;
use std::os::unix::fs::FileExt;
use std::path::Path;
use std::sync::Arc;

use zerocopy::FromBytes;

use super::batch::{Batch, Schema};
use super::damage::Damage;
use super::search::{MAX_SEARCH_LEN, Search, find_packet};
use super::times::Times;
use crate::file::open_regular;
use crate::packet::{HEAD_LEN, Head};

/// The runs that are read together share this many bytes of buffers.
const BUFFERS_LEN: usize = 24 << 20;
const MIN_READ_LEN: usize = 512;
const MAX_READ_LEN: usize = 256 << 10;
/// At most this much is read with a packet's head, so that small packets share a read.
const READ_AHEAD_LEN: usize = 4 << 10;
const CUT_SHORT: &str = "the file is cut short";

/// Consecutive packets in one file.
#[derive(Clone, Debug)]
pub(crate) struct Extent {
    pub schema: Arc<Schema>,
    pub path: Arc<Path>,
    pub bytes: Range<u64>,
    /// How many events at the start of each packet are left out.
    pub skip: u32,
    /// Events of other times are left out.
    pub times: Times,
}

/// Packets in time order, as an iterator of batches. After damage it goes on with the next packet
/// that it can find. It holds no file descriptor, so a trace may have any number of runs.
#[derive(Clone, Debug)]
pub struct Run {
    extents: Arc<[Extent]>,
    /// The extent that holds the next packet.
    index: usize,
    /// Of the next packet, in its file.
    offset: u64,
    /// Bytes of the file that have been read and not yet used. The first is at `offset`.
    read_ahead: Vec<u8>,
    read_len: usize,
    /// To be reported before the next packet.
    damage: Option<Damage>,
}

impl Run {
    /// Makes a run of each list of extents. The more there are, the less each reads at a time.
    pub(crate) fn all(lists: Vec<Vec<Extent>>) -> Vec<Self> {
        let read_len = (BUFFERS_LEN / lists.len().max(1)).clamp(MIN_READ_LEN, MAX_READ_LEN);
        let run = |extents: Vec<Extent>| Self {
            offset: extents.first().map_or(0, |extent| extent.bytes.start),
            extents: extents.into(),
            index: 0,
            read_ahead: Vec::new(),
            read_len,
            damage: None,
        };
        lists.into_iter().map(run).collect()
    }

    pub(super) fn extents(&self) -> &[Extent] {
        &self.extents
    }

    /// Bytes on disk, of all its packets.
    pub fn size(&self) -> u64 {
        self.extents.iter().map(|extent| extent.bytes.end - extent.bytes.start).sum()
    }

    /// Goes to `offset` in the current extent, or with `None` to the next extent.
    fn jump(&mut self, offset: Option<u64>) {
        self.read_ahead = Vec::new();
        self.offset = offset.unwrap_or_else(|| {
            self.index += 1;
            self.extents.get(self.index).map_or(0, |extent| extent.bytes.start)
        });
    }

    fn read_packet(&mut self) -> io::Result<Batch> {
        let extent = &self.extents[self.index];
        let available = extent.bytes.end - self.offset;
        if self.read_ahead.len() < HEAD_LEN {
            let len = available.min(self.read_len.min(READ_AHEAD_LEN) as u64);
            self.read_ahead.resize(len as usize, 0);
            open_regular(&extent.path)?.read_exact_at(&mut self.read_ahead, self.offset)?;
        }
        let (head, _) =
            Head::read_from_prefix(&self.read_ahead).map_err(|_| io::Error::other(CUT_SHORT))?;
        let mut len = head.checked_len().map_err(io::Error::other)?;
        if len > available {
            len = available;
            self.damage = Some(Damage::new(&extent.path, extent.bytes.end, CUT_SHORT));
        }
        let in_memory = self.read_ahead.len().min(len as usize);
        let batch = Batch {
            schema: Arc::clone(&extent.schema),
            path: Arc::clone(&extent.path),
            head,
            body: self.offset + HEAD_LEN as u64..self.offset + len,
            bytes: self.read_ahead[HEAD_LEN..in_memory].to_vec(),
            skip: extent.skip,
            times: extent.times,
            read_len: self.read_len,
        };
        self.offset += len;
        self.read_ahead.drain(..in_memory);
        if self.read_ahead.is_empty() {
            self.read_ahead = Vec::new();
        }
        Ok(batch)
    }

    /// Goes on to the next packet that can be found, and describes what was passed over.
    fn skip_damage(&mut self, error: io::Error) -> Damage {
        let Extent { path, bytes, .. } = &self.extents[self.index];
        let mut damage = Damage::new(path, self.offset, error);
        match find_packet(path, self.offset + 1..bytes.end) {
            Search::Found(offset) => self.jump(Some(offset)),
            Search::NoPacket => self.jump(None),
            Search::GaveUp => {
                let mib = MAX_SEARCH_LEN >> 20;
                damage.what += &format!(
                    "; the next {mib} MiB hold no packet, so the rest of the file was not read"
                );
                self.jump(None);
            }
        }
        damage
    }
}

impl Iterator for Run {
    type Item = Result<Batch, Damage>;

    fn next(&mut self) -> Option<Self::Item> {
        if let Some(damage) = self.damage.take() {
            return Some(Err(damage));
        }
        loop {
            if self.offset >= self.extents.get(self.index)?.bytes.end {
                self.jump(None);
                continue;
            }
            match self.read_packet() {
                Ok(batch) => return Some(Ok(batch)),
                // A trace of bounded size loses its oldest files while it is being read.
                Err(error) if error.kind() == ErrorKind::NotFound => self.jump(None),
                Err(error) => return Some(Err(self.skip_damage(error))),
            }
        }
    }
}
