//! Finds a process's segments through `/proc`, so the kernel decides who may trace whom.

use std::fs::{self, File};
use std::io::{self, ErrorKind};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{MetadataExt, OpenOptionsExt};
use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, Result, anyhow, bail};
use ust_abi::segment::{self, INHERITED_CATALOG_NAME, NAME};

use crate::procfs::{self, ProcessId};
use crate::segment::Segment;

/// A process younger than this may not have run its constructors yet.
const YOUTH_NS: u64 = 500_000_000;

/// The segments of a process that a user has named, or the reason why there are none.
pub fn attach(pid: u32) -> Result<Vec<Segment>> {
    let process = ProcessId::find(pid).with_context(|| format!("there is no process {pid}"))?;
    if let Some(owner) = procfs::process_of(pid).filter(|&owner| owner != pid) {
        bail!("{pid} is a thread; its process is {owner}");
    }
    loop {
        let segments = procfs::through_live_thread(pid, |tid| {
            let links = descriptors(tid).map_err(|error| refusal(pid, error))?;
            let segments = open_all(process, &links)?;
            if segments.is_empty() { open_all(process, &mappings(tid)) } else { Ok(segments) }
        })?;
        let is_young = process.age_ns() < YOUTH_NS && process.is_alive();
        if is_young && segments.iter().all(|segment| segment.base().catalog_bytes() == 0) {
            std::thread::sleep(Duration::from_millis(5));
        } else if segments.is_empty() {
            if let Some(library) = procfs::lttng_library(pid) {
                bail!(
                    "process {pid} has no ust tracer, and has loaded {library}; start it with `ustctl record --lttng`, or with ust's lib/ust/lttng in LD_LIBRARY_PATH"
                );
            }
            bail!("process {pid} has no ust tracer: it does not link it, or runs with UST_DISABLE");
        } else {
            return Ok(segments);
        }
    }
}

/// The segments that can be reached through a process's descriptors, if any.
pub fn segments_of(pid: u32) -> Vec<Segment> {
    procfs::through_live_thread(pid, |tid| {
        let links = descriptors(tid).ok().filter(|links| !links.is_empty());
        links.and_then(|links| open_all(ProcessId::find(pid)?, &links).ok()).unwrap_or_default()
    })
}

fn refusal(pid: u32, error: io::Error) -> anyhow::Error {
    match error.kind() {
        ErrorKind::PermissionDenied => anyhow!(
            "process {pid} belongs to another user, or has made itself private; run as its user, or as root"
        ),
        _ => anyhow!("cannot look into process {pid}: {error}"),
    }
}

/// A way to open one of the tracer's files.
pub(crate) struct Link {
    pub path: PathBuf,
    is_inherited_catalog: bool,
}

impl Link {
    fn new(path: PathBuf, target: &[u8]) -> Option<Self> {
        let is_inherited_catalog = segment::is_named(target, INHERITED_CATALOG_NAME);
        (is_inherited_catalog || segment::is_named(target, NAME))
            .then_some(Self { path, is_inherited_catalog })
    }
}

/// Holds on to the segment's file that `path` leads to, without opening it. The process may have
/// closed the descriptor since we listed it, and reused the number; that counts as not found.
pub(crate) fn hold_segment_file(path: &std::path::Path) -> Result<File> {
    let file = File::options().read(true).custom_flags(libc::O_PATH).open(path)?;
    let target = fs::read_link(procfs::own_descriptor(&file))?;
    if !segment::is_named(target.as_os_str().as_bytes(), NAME) {
        return Err(io::Error::from(ErrorKind::NotFound).into());
    }
    Ok(file)
}

pub(crate) fn descriptors(tid: u32) -> io::Result<Vec<Link>> {
    let mut links = Vec::new();
    for entry in fs::read_dir(procfs::path(tid, "fd"))?.flatten() {
        match fs::read_link(entry.path()) {
            Ok(target) => links.extend(Link::new(entry.path(), target.as_os_str().as_bytes())),
            Err(error) if error.kind() == ErrorKind::PermissionDenied => return Err(error),
            Err(_) => {}
        }
    }
    Ok(links)
}

/// For a process that has closed its descriptors. Only root may open a memfd this way.
pub(crate) fn mappings(tid: u32) -> Vec<Link> {
    let maps = String::from_utf8_lossy(&fs::read(procfs::path(tid, "maps")).unwrap_or_default())
        .into_owned();
    let link = |line: &str| {
        let [place, _, offset, _, _, target] = line.splitn(6, ' ').collect::<Vec<_>>()[..] else {
            return None;
        };
        let (target, (start, end)) = (target.trim_start(), place.split_once('-')?);
        let path = match target.starts_with("/memfd:") || target.ends_with(" (deleted)") {
            true => format!(
                "map_files/{}-{}",
                start.trim_start_matches('0'),
                end.trim_start_matches('0')
            ),
            false => format!("root{target}"),
        };
        Link::new(procfs::path(tid, &path), target.as_bytes())
            .filter(|_| offset.bytes().all(|digit| digit == b'0'))
    };
    maps.lines().filter_map(link).collect()
}

fn open_all(process: ProcessId, links: &[Link]) -> Result<Vec<Segment>> {
    let pid = process.pid;
    let inherited_catalog = |inode| {
        let mut files = links
            .iter()
            .filter(|link| link.is_inherited_catalog)
            .flat_map(|link| File::open(&link.path));
        files.find(|file| file.metadata().is_ok_and(|metadata| metadata.ino() == inode))
    };
    let mut segments: Vec<Segment> = Vec::new();
    for link in links.iter().filter(|link| !link.is_inherited_catalog) {
        let open = |file: File| {
            Segment::open(&procfs::own_descriptor(&file), Some(pid), inherited_catalog)
        };
        match hold_segment_file(&link.path).and_then(open) {
            Ok(segment) => {
                let is_new =
                    |segment: &Segment| segments.iter().all(|known| known.inode != segment.inode);
                segments.extend(
                    segment.filter(|segment| is_new(segment) && is_owner(process, segment)),
                );
            }
            Err(error) => match error.downcast_ref::<io::Error>().map(io::Error::kind) {
                Some(ErrorKind::NotFound) => {}
                Some(ErrorKind::PermissionDenied)
                    if link.path.parent().is_some_and(|dir| dir.ends_with("map_files")) =>
                {
                    bail!(
                        "process {pid} has closed the tracer's descriptor, so only root can attach to it; \
                     or start it under `ustctl record`, or with UST_SHM_DIR"
                    )
                }
                _ => return Err(error.context(format!("cannot trace process {pid}"))),
            },
        }
    }
    Ok(segments)
}

/// A child holds its parent's descriptor until it execs or makes a segment of its own.
fn is_owner(process: ProcessId, segment: &Segment) -> bool {
    let (identity, pid) = (&segment.identity, process.pid);
    procfs::inner_tid(pid, pid) == Some(identity.pid)
        && (identity.pid_namespace == 0
            || procfs::pid_namespace(pid) == Some(identity.pid_namespace))
        && (process.started_ns <= identity.created_ns
            || identity.created_ns == 0
            || !procfs::shares_our_clocks(pid))
        && process.is_alive()
}
