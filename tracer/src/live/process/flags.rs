//! What the program itself says about each site: whether it is retired, dormant, autoprobed, probed or
//! a state marker's.
//!
//! The segment shows this, but a forked child cannot take it from there. Its parent runs on while
//! the child copies, and may exit, unload a library or disconnect a probe meanwhile. So the flags are
//! also kept in private memory, which `fork` copies at one instant.

use std::sync::atomic::AtomicU8;
use std::sync::atomic::Ordering::Relaxed;

use ust_abi::limits;
use ust_abi::segment::{Base, SITE_AUTOPROBED, SITE_DORMANT, SITE_RETIRED};

#[derive(Clone, Copy, PartialEq, Eq)]
#[repr(u8)]
pub enum SiteFlag {
    Retired = SITE_RETIRED,
    Autoprobed = SITE_AUTOPROBED,
    Dormant = SITE_DORMANT,
    /// The segment has these two in the site's gate.
    State = 0x40,
    Probed = 0x80,
}

/// By site id. Changed only by the holder of the table's lock.
static FLAGS: [AtomicU8; limits::SITES] = [const { AtomicU8::new(0) }; limits::SITES];

impl SiteFlag {
    pub fn set(self, base: &Base, site: usize, is_set: bool) {
        let old = FLAGS[site].load(Relaxed);
        let new = if is_set { old | self as u8 } else { old & !(self as u8) };
        if new != old {
            FLAGS[site].store(new, Relaxed);
            publish(base, site);
        }
    }
}

/// Brings a site in the segment into line with its private flags.
fn publish(base: &Base, site: usize) {
    let flags = FLAGS[site].load(Relaxed);
    let (state, probed) = (SiteFlag::State as u8, SiteFlag::Probed as u8);
    base.site_flags[site].store(flags & !(state | probed), Relaxed);
    base.update_gate(site, |gate| {
        gate.with_state(flags & state != 0).with_probe(flags & probed != 0)
    });
}

/// Gives a forked child's new segment the flags of its first `sites` sites.
pub(super) fn publish_all(base: &Base, sites: usize) {
    // Zeros are not stored, so that their pages need not exist.
    for site in (0..sites).filter(|&site| FLAGS[site].load(Relaxed) != 0) {
        publish(base, site);
    }
}
