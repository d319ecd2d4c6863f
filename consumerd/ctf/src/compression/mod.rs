//! The packets of a compressed trace. Each keeps its plain head, so whatever goes by heads alone works
//! on either kind of trace. Its events follow in *blocks*, each of which can be read by itself.
//!
//! ```text
//! block: u32 length   a zstd frame, with a checksum, of the events in `columns`
//! ```

mod columns;

use std::cell::RefCell;
use std::io;

use zerocopy::{FromBytes, IntoBytes};
use zstd::bulk::{Compressor, Decompressor};

use self::columns::Columns;
use crate::event::{Frame, Shape};
use crate::packet::{HEAD_LEN, Head, MAX_EVENT_LEN};

/// A block ends with the event that brings it to this size. A reader holds one for each stream.
const BLOCK_LEN: usize = 64 << 10;
/// No block holds more, in any form.
const MAX_BLOCK_LEN: usize = 2 * (BLOCK_LEN + MAX_EVENT_LEN);
pub(crate) const LENGTH_LEN: usize = 4;
/// In columns, events gain little from a higher one.
const ZSTD_LEVEL: i32 = 1;

thread_local! {
    static PACKER: RefCell<Option<Packer>> = const { RefCell::new(None) };
    static DECOMPRESSOR: RefCell<Decompressor<'static>> = RefCell::default();
}

struct Packer {
    zstd: Compressor<'static>,
    columns: Columns,
    bytes: Vec<u8>,
}

/// Compresses packets that stand back to back. `shapes` has all their classes.
pub(crate) fn compress(mut packets: &[u8], shapes: &[Option<Shape>]) -> io::Result<Vec<u8>> {
    PACKER.with_borrow_mut(|packer| {
        let packer = match packer {
            Some(packer) => packer,
            None => packer.insert(Packer::new()?),
        };
        let mut out = Vec::new();
        while let Ok((mut head, rest)) = Head::read_from_prefix(packets) {
            let (events, next) = rest.split_at(head.packet_size.get() as usize / 8 - HEAD_LEN);
            let start = out.len();
            out.extend_from_slice(head.as_bytes());
            packer.add_blocks(events, shapes, &mut out)?;
            let bits = ((out.len() - start) as u64 * 8).into();
            (head.content_size, head.packet_size) = (bits, bits);
            out[start..][..HEAD_LEN].copy_from_slice(head.as_bytes());
            packets = next;
        }
        Ok(out)
    })
}

impl Packer {
    fn new() -> io::Result<Self> {
        let mut zstd = Compressor::new(ZSTD_LEVEL)?;
        zstd.include_checksum(true)?;
        Ok(Self { zstd, columns: Columns::default(), bytes: Vec::new() })
    }

    fn add_blocks(
        &mut self,
        mut events: &[u8],
        shapes: &[Option<Shape>],
        out: &mut Vec<u8>,
    ) -> io::Result<()> {
        while !events.is_empty() {
            let mut frame = Frame::default();
            self.columns.clear();
            while frame.body.end < BLOCK_LEN.min(events.len()) {
                let next = frame.next(events, shapes).ok_or(io::ErrorKind::InvalidData)?;
                let fixed_len = shapes[next.class].as_ref().map_or(0, |it| it.leading_len);
                let (event, rest_len) =
                    (frame.body.end..next.body.end, next.body.len() - fixed_len);
                if !self.columns.add(next.class, &events[event], rest_len) {
                    break;
                }
                frame = next;
            }
            self.columns.write(&mut self.bytes);
            let packed = self.zstd.compress(&self.bytes)?;
            out.extend((packed.len() as u32).to_le_bytes());
            out.extend(packed);
            events = &events[frame.body.end..];
        }
        Ok(())
    }
}

/// The whole length of the block that begins with these bytes, if that is a possible one.
pub(crate) fn block_len(start: &[u8]) -> Option<usize> {
    let len = u32::from_le_bytes(*start.first_chunk()?) as usize;
    (1..=MAX_BLOCK_LEN).contains(&len).then_some(LENGTH_LEN + len)
}

/// Gives `events` those of a whole block, as a plain packet has them. `None` if it is damaged.
pub(crate) fn decompress(block: &[u8], events: &mut Vec<u8>) -> Option<()> {
    let bytes = block.get(LENGTH_LEN..)?;
    let len = zstd::zstd_safe::get_frame_content_size(bytes).ok()??.min(MAX_BLOCK_LEN as u64);
    let columns = DECOMPRESSOR.with_borrow_mut(|zstd| zstd.decompress(bytes, len as usize)).ok()?;
    columns::read(&columns, events)
}
