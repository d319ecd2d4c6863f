//! The kernel's tracepoint `sched:sched_waking`, which runs in the thread that wakes another.

use std::fs::File;
use std::io::read_to_string;
use std::os::fd::OwnedFd;

use nix::fcntl::{OFlag, openat};
use nix::sys::stat::Mode;
use rustix::mount::{FsMountFlags, FsOpenFlags, MountAttrFlags, fsconfig_create, fsmount, fsopen};
use ust_abi::host;

const FORMAT: &str = "events/sched/sched_waking/format";
/// The bits of `common_flags` for a hard and a soft interrupt.
const IN_INTERRUPT: u8 = 0x08 | 0x10;

/// What this kernel calls the tracepoint, and where its records have their fields.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Wakeups {
    pub id: u64,
    flags_offset: usize,
    tid_offset: usize,
}

impl Wakeups {
    /// `None` for a user who may not read tracefs, and in a PID namespace, since the records give the
    /// host's thread ids.
    pub fn find() -> Option<Self> {
        if host::own_pid_namespace() != Some(host::INITIAL_PID_NAMESPACE) {
            return None;
        }
        let mounted = File::open(format!("/sys/kernel/tracing/{FORMAT}")).ok();
        let flags = OFlag::O_RDONLY | OFlag::O_CLOEXEC;
        let private = || openat(private_tracefs().ok()?, FORMAT, flags, Mode::empty()).ok();
        Self::parse(&read_to_string(mounted.or_else(|| private().map(File::from))?).ok()?)
    }

    fn parse(format: &str) -> Option<Self> {
        let offset = |field: &str| {
            let (_, rest) = format.split_once(&format!(" {field};\toffset:"))?;
            rest.split_once(';')?.0.parse().ok()
        };
        let id = format.lines().find_map(|line| line.strip_prefix("ID: "))?.parse().ok()?;
        Some(Self { id, flags_offset: offset("common_flags")?, tid_offset: offset("pid")? })
    }

    /// The thread that is woken, and whether an interrupt does it. The thread that was interrupted
    /// then has no part in it.
    pub fn decode(self, raw: &[u8]) -> Option<(u32, bool)> {
        let tid = u32::from_ne_bytes(*raw.get(self.tid_offset..)?.first_chunk()?);
        Some((tid, raw.get(self.flags_offset)? & IN_INTERRUPT != 0))
    }
}

/// A mount that is at no path, and goes with its descriptor.
fn private_tracefs() -> rustix::io::Result<OwnedFd> {
    let context = fsopen("tracefs", FsOpenFlags::FSOPEN_CLOEXEC)?;
    fsconfig_create(&context)?;
    fsmount(&context, FsMountFlags::FSMOUNT_CLOEXEC, MountAttrFlags::empty())
}
