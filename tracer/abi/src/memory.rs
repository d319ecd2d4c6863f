//! How much memory a process has to spare, and rings that fit in it.

use std::fs;
use std::path::Path;

use crate::area::{Layout, Refusal};
use crate::limits;
use crate::spec::{Flag, Settings, Shape};

/// Rings of the default size take at most one part in this many of what is spare.
const DEFAULT_SHARE: u64 = 8;
/// The same for a size that the user chose.
const CHOSEN_SHARE: u64 = 4;
/// Memory is tight if it has no room for this many copies of a trace's rings. Each forked child
/// has a copy.
const COPIES: u64 = 64;
/// Drop counts are provided for at least this many sites that have yet to be loaded.
const SPARE_TALLIES: usize = 16 << 10;

/// The bytes that a process can still take before it meets a limit. `None` where it has no limit,
/// or where that cannot be read.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Headroom {
    /// Under `RLIMIT_AS`.
    pub addresses: Option<u64>,
    /// Under the limits of its cgroups, and of a machine that does not overcommit.
    pub memory: Option<u64>,
}

impl Headroom {
    /// `process` is its folder in `/proc`.
    pub fn of(process: &Path) -> Self {
        Self { addresses: address_headroom(process), memory: memory_headroom(process) }
    }

    /// Settles the size of a trace's area: tallies for a process that has `sites` sites, and rings
    /// that are halved until they leave the process most of what it has to spare.
    pub fn fit(
        self,
        settings: &mut Settings,
        sites: usize,
        pointer_bits: u8,
    ) -> Result<Layout, Refusal> {
        // Rounded, so that a few more sites do not make the area outgrow the last trace's extent.
        let tallied = (sites + SPARE_TALLIES).next_multiple_of(4096);
        settings.tallied_sites = tallied.min(limits::SITES) as u32;
        let is_default = settings.shapes() == [Shape::default_for(settings.cpus)];
        let share = if is_default { DEFAULT_SHARE } else { CHOSEN_SHARE };
        loop {
            let layout = Layout::new(settings, pointer_bits)?;
            let (area, rings) = (layout.bytes() as u64, layout.ring_bytes() as u64);
            let is_over =
                |headroom: Option<u64>, bytes| headroom.is_some_and(|headroom| bytes > headroom);
            let is_too_large =
                is_over(self.addresses, area * share) || is_over(self.memory, rings * share);
            if is_too_large && halve_largest_rings(settings) {
                continue;
            }
            // The smallest rings may pass their share, as long as half is left.
            if let Some(headroom) = self.addresses.filter(|&headroom| 2 * area > headroom) {
                return Err(Refusal::NoAddresses { bytes: area, headroom });
            }
            let tight = self.memory.filter(|&headroom| headroom < rings * COPIES);
            // Rings that are taken whole are not rationed.
            let tight = tight.filter(|_| !settings.has(Flag::Realtime));
            settings.own_subbufs = tight.map_or(0, |headroom| own_subbufs(settings, headroom));
            return Ok(layout);
        }
    }
}

/// So many sub-buffers of every ring fit in `headroom`, in all the copies.
fn own_subbufs(settings: &Settings, headroom: u64) -> u8 {
    let of_each_lane: u64 = settings.shapes().iter().map(|it| u64::from(it.subbuf_bytes)).sum();
    let of_each_ring = of_each_lane * (u64::from(settings.cpus) + 1);
    (headroom / COPIES / of_each_ring).clamp(2, u8::MAX.into()) as u8
}

/// Says whether they could be made smaller.
fn halve_largest_rings(settings: &mut Settings) -> bool {
    let count = settings.shapes().len();
    let Some(largest) = settings.lanes[..count].iter_mut().max_by_key(|shape| shape.ring_bytes())
    else {
        return false;
    };
    let halved = Shape::of_ring(largest.ring_bytes() / 2);
    if halved.ring_bytes() == largest.ring_bytes() {
        return false;
    }
    *largest = halved;
    settings.set(Flag::RingsShrunk);
    true
}

/// The number that follows `key` at the start of a line of `text`.
fn number_after(text: &str, key: &str) -> Option<u64> {
    let rest = text.lines().find_map(|line| line.strip_prefix(key))?;
    rest.split_whitespace().next()?.parse().ok()
}

/// A process's name, which is in `status`, need not be UTF-8.
fn read(path: impl AsRef<Path>) -> Option<String> {
    Some(String::from_utf8_lossy(&fs::read(path).ok()?).into_owned())
}

fn address_headroom(process: &Path) -> Option<u64> {
    let limit = number_after(&read(process.join("limits"))?, "Max address space")?;
    let used_kib = number_after(&read(process.join("status"))?, "VmSize:")?;
    Some(limit.saturating_sub(used_kib << 10))
}

/// The part of [`Headroom`] that is about memory.
pub fn memory_headroom(process: &Path) -> Option<u64> {
    let membership = read(process.join("cgroup")).unwrap_or_default();
    let in_cgroups = cgroup_headroom(Path::new("/sys/fs/cgroup"), &membership);
    in_cgroups.into_iter().chain(commit_headroom()).min()
}

/// What the machine has left to promise, if it refuses to promise more than it has.
fn commit_headroom() -> Option<u64> {
    read("/proc/sys/vm/overcommit_memory").filter(|policy| policy.trim() == "2")?;
    let info = read("/proc/meminfo")?;
    let limit_kib = number_after(&info, "CommitLimit:")?;
    Some(limit_kib.saturating_sub(number_after(&info, "Committed_AS:")?) << 10)
}

/// The names that one version of cgroups gives its memory controller's files.
struct Controller {
    folder: &'static str,
    limit: &'static str,
    usage: &'static str,
    /// The lines of `memory.stat` that count cached files, which the kernel evicts to make room.
    cache: [&'static str; 2],
}

const CGROUP_V1: Controller = Controller {
    folder: "memory",
    limit: "memory.limit_in_bytes",
    usage: "memory.usage_in_bytes",
    cache: ["total_active_file ", "total_inactive_file "],
};

const CGROUP_V2: Controller = Controller {
    folder: "",
    limit: "memory.max",
    usage: "memory.current",
    cache: ["active_file ", "inactive_file "],
};

/// The least that any cgroup above a process has to spare. `membership` is its `cgroup` file.
fn cgroup_headroom(mount: &Path, membership: &str) -> Option<u64> {
    let headroom_along = |line: &str| {
        let (controllers, path) = line.split_once(':')?.1.split_once(':')?;
        let controller = match controllers {
            "" => &CGROUP_V2,
            names if names.split(',').any(|name| name == "memory") => &CGROUP_V1,
            _ => return None,
        };
        let root = mount.join(controller.folder);
        let groups = Path::new(path.trim_start_matches('/')).ancestors();
        groups.filter_map(|group| controller.headroom_in(&root.join(group))).min()
    };
    membership.lines().filter_map(headroom_along).min()
}

impl Controller {
    fn headroom_in(&self, group: &Path) -> Option<u64> {
        let number = |name| read(group.join(name))?.trim().parse::<u64>().ok();
        // For no limit, version 2 writes `max` and version 1 a number just below 2^63.
        let limit = number(self.limit).filter(|&limit| limit < 1 << 62)?;
        let stat = read(group.join("memory.stat")).unwrap_or_default();
        let cache: u64 = self.cache.iter().filter_map(|key| number_after(&stat, key)).sum();
        Some(limit.saturating_sub(number(self.usage)?.saturating_sub(cache)))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const MIB: u64 = 1 << 20;

    #[test]
    fn the_tightest_cgroup_above_a_process_decides_and_cached_files_are_spare() {
        let mount = std::env::temp_dir().join(format!("ust-cgroups-{}", std::process::id()));
        for (file, text) in [
            ("pod/memory.max", "1000\n"),
            ("pod/memory.current", "900\n"),
            ("pod/memory.stat", "anon 600\ninactive_file 200\nactive_file 100\n"),
            ("pod/app/memory.max", "max\n"),
            ("pod/app/memory.current", "10\n"),
            ("memory/memory.limit_in_bytes", "9223372036854771712\n"),
            ("memory/memory.usage_in_bytes", "10\n"),
            ("memory/job/memory.limit_in_bytes", "500\n"),
            ("memory/job/memory.usage_in_bytes", "450\n"),
        ] {
            fs::create_dir_all(mount.join(file).parent().unwrap()).unwrap();
            fs::write(mount.join(file), text).unwrap();
        }
        let headroom = ["0::/pod/app\n", "4:memory:/job\n1:cpu:/pod\n0::/\n", "4:memory:/\n0::/\n"]
            .map(|membership| cgroup_headroom(&mount, membership));
        fs::remove_dir_all(mount).unwrap();
        assert_eq!(headroom, [Some(400), Some(50), None]);
    }

    /// The size of each ring of a process with three CPUs, and how many sub-buffers are its own.
    fn fitted(headroom: Headroom, chosen: Option<u64>) -> Result<(u64, u8), Refusal> {
        let mut settings = Settings::new([0; 16], 3);
        settings.lanes[0] = chosen.map_or(settings.lanes[0], Shape::of_ring);
        headroom.fit(&mut settings, 0, 64)?;
        Ok((settings.lanes[0].ring_bytes(), settings.own_subbufs))
    }

    #[test]
    fn rings_take_an_eighth_of_what_is_spare_or_a_quarter_if_their_size_was_chosen() {
        let memory = |bytes| Headroom { addresses: None, memory: Some(bytes) };
        let addresses = |bytes| Headroom { addresses: Some(bytes), memory: None };
        assert_eq!(fitted(Headroom::default(), None), Ok((16 * MIB, 0)));
        assert_eq!(fitted(memory(8192 * MIB), None), Ok((16 * MIB, 0)));
        assert_eq!(fitted(memory(2048 * MIB), None), Ok((16 * MIB, 32)));
        assert_eq!(fitted(memory(64 * MIB), None), Ok((2 * MIB, 2)));
        assert_eq!(fitted(memory(64 * MIB), Some(256 * MIB)), Ok((4 * MIB, 2)));
        assert_eq!(fitted(memory(0), None), Ok((8 << 10, 2)));
        assert_eq!(fitted(addresses(100 * MIB), None), Ok((2 * MIB, 0)));
        assert!(matches!(fitted(addresses(MIB), None), Err(Refusal::NoAddresses { .. })));
    }
}
