//! Shows the account's drops to other CTF readers, as a stream of empty packets.
//!
//! CTF's `events_discarded` is cumulative within a stream, but Trace Compass takes each file for a
//! stream of its own. So only this stream has any, and it is one file.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use uuid::Uuid;
use zerocopy::IntoBytes;

use super::space::{Claim, Space};
use crate::account::Periods;
use crate::error::Error;
use crate::layout::{self, DROPS};
use crate::packet::{Origin, Packet, Source};

/// Far above the id of any stream of events.
const STREAM_ID: u64 = 1 << 30;
/// A damaged segment may claim any number of drops, and babeltrace2 aborts at `u64::MAX`.
const MAX_DROPS: u64 = u64::MAX - 1;

#[derive(Debug)]
pub struct DropsFile {
    path: PathBuf,
    uuid: Uuid,
    shown: Periods,
    claim: Claim,
}

impl DropsFile {
    pub fn new(dir: &Path, uuid: Uuid, space: &Arc<Space>) -> Self {
        let path = dir.join(DROPS);
        let claim = space.claim_existing(layout::len_of(&path));
        Self { path, uuid, shown: Periods::default(), claim }
    }

    pub fn show(&mut self, periods: Periods, may_evict: bool) -> Result<(), Error> {
        if periods == self.shown {
            return Ok(());
        }
        let (packets, old_len) = (encode(&periods, self.uuid), self.claim.bytes());
        let both = old_len + packets.len() as u64;
        if may_evict { self.claim.grow_to(both) } else { self.claim.grow_without_evicting(both) }?;
        let replaced = layout::replace(&self.path, |out| out.write_all(&packets));
        self.claim.shrink_to(replaced.as_ref().map_or(old_len, |&(_, len)| len));
        replaced?;
        self.shown = periods;
        Ok(())
    }
}

/// Readers put a packet's new drops between the end of the packet before it and its own end. So a
/// period is two packets.
fn encode(periods: &Periods, uuid: Uuid) -> Vec<u8> {
    let origin = Origin { source: Source(0), pid: 0, cpu: None };
    let (mut bytes, mut packet) = (Vec::new(), Packet::new(origin));
    let (mut sequence, mut total) = (0_u64, 0_u64);
    for period in periods.iter() {
        for (ts, new_drops) in [(period.begin, 0), (period.end, period.drops)] {
            total = total.saturating_add(new_drops).min(MAX_DROPS);
            packet.reset(origin, ts);
            let mut head = packet.head();
            head.uuid = uuid.into_bytes();
            head.stream_instance_id = STREAM_ID.into();
            head.packet_seq_num = sequence.into();
            head.events_discarded = total.into();
            bytes.extend_from_slice(head.as_bytes());
            sequence += 1;
        }
    }
    bytes
}
