//! Writes the parts of the segment that a reader needs for the flight recorder's events.
//!
//! It may run in a signal handler, so it allocates nothing. Nor does it take the tracer's lock, which
//! a forking thread may hold while it waits for the allocator that this thread has crashed in.

use std::ffi::{CStr, c_int};
use std::io::{self, Write};
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use ust_abi::area::Area;
use ust_abi::postmortem::THREAD;
use ust_abi::segment::{Base, CATALOG_START, FRONT_BYTES};
use ust_abi::{limits, state_store};

use super::copy::{Memory, SCRATCH_BYTES};
use super::dump_file::DumpFile;
use crate::live::os::{self, Descriptor, NoInterruptions};
use crate::live::{process, record};

/// No entry of the catalog is shorter.
const LEAST_ENTRY_BYTES: usize = 16;
/// How often, a millisecond apart, a catalog is looked for that another thread is moving.
const CATALOG_ATTEMPTS: usize = 100;

pub fn dump(path: &[u8]) -> io::Result<()> {
    let _no_interruptions = NoInterruptions::new();
    try_dump(path).map_err(io::Error::from_raw_os_error)
}

/// Fails with an `errno`, as do the functions below.
fn try_dump(path: &[u8]) -> Result<(), c_int> {
    let base = process::base_for_writing().ok_or(libc::ENOTSUP)?;
    let (slot, settings) = super::own_trace(base).ok_or(libc::ENODATA)?;
    let area = &record::open(&base.slots[slot], settings.first_lane).ok_or(libc::ENOMEM)?.area;
    let mut memory = Memory::take(area).ok_or(libc::ENOMEM)?;
    let (rings, scratch) = memory.copy(area);
    // After the copy, so that each of its records lies between two anchors.
    process::renew_anchor(base);

    let (paths, scratch) = scratch.split_at_mut(SCRATCH_BYTES * 3 / 4);
    let mut file = DumpFile::create(path, paths)?;
    file.chunk(0, std::ptr::from_ref(base).cast(), FRONT_BYTES)?;
    for words in base.spec_words(slot) {
        file.chunk_of(base.offset_of(words), words)?;
    }
    // After the front, so that it is at least as long as that says.
    let catalog_bytes = base.catalog_bytes();
    write_catalog(&mut file, base, catalog_bytes)?;
    let most_sites = limits::SITES.min(catalog_bytes / LEAST_ENTRY_BYTES);
    file.chunk_of(base.offset_of(&base.site_flags), &base.site_flags[..most_sites])?;
    write_tallies(&mut file, area, most_sites)?;
    write_state_store(&mut file, base)?;
    file.append(rings.as_ptr().cast(), size_of_val(rings))?;
    write_thread_names(&mut file, scratch)?;
    file.finish()
}

/// A library that is being loaded may move the catalog. Only the kernel reads it here, so an old
/// address gives an error, or bytes that the next attempt's chunk replaces.
fn write_catalog(file: &mut DumpFile<'_>, base: &Base, bytes: usize) -> Result<(), c_int> {
    for _ in 0..CATALOG_ATTEMPTS {
        let address = base.postmortem.catalog.load(Relaxed);
        match file.chunk(CATALOG_START, std::ptr::with_exposed_provenance(address as usize), bytes)
        {
            Ok(()) if base.postmortem.catalog.load(Relaxed) == address => return Ok(()),
            Ok(()) | Err(libc::EFAULT) => os::sleep(Duration::from_millis(1)),
            Err(other) => return Err(other),
        }
    }
    Err(libc::EBUSY)
}

fn write_tallies(file: &mut DumpFile<'_>, area: &Area<'_>, sites: usize) -> Result<(), c_int> {
    for ring in (0..area.ring_count()).filter(|&ring| area.has_tallies(ring)) {
        let tallies = area.tallies_of_first(ring, sites);
        file.chunk_of(area.offset_of(tallies), tallies)?;
    }
    Ok(())
}

fn write_state_store(file: &mut DumpFile<'_>, base: &'static Base) -> Result<(), c_int> {
    let Some(ring) = process::state_store(base) else { return Ok(()) };
    let used = ring.head().min(ring.bytes()) as usize / 8;
    file.chunk_of(state_store::START, &ring.words_at(0)[..used])
}

/// Without `/proc`, the threads have only their ids.
fn write_thread_names(file: &mut DumpFile<'_>, scratch: &mut [u8]) -> Result<(), c_int> {
    let Some(folder) = Descriptor::open_folder(c"/proc/self/task") else { return Ok(()) };
    let (mut position, mut written) = (Some(0), Ok(()));
    while let Some(from) = position.take() {
        for (entry, next) in folder.list(from, scratch) {
            position = Some(next);
            let mut chunk = [0; 24];
            if let Some(len) = read_thread(entry, &mut chunk) {
                written = written.and_then(|()| file.chunk_of(THREAD, &chunk[..len]));
            }
        }
    }
    folder.close();
    written
}

/// Fills `chunk` for the thread that has this entry in `/proc/self/task`, and gives its length.
fn read_thread(entry: &CStr, chunk: &mut [u8; 24]) -> Option<usize> {
    let (tid, mut path) = (entry.to_str().ok()?.parse::<u32>().ok()?, [0; 40]);
    write!(&mut path[..], "/proc/self/task/{tid}/comm\0").ok()?;
    let (id, name) = chunk.split_at_mut(size_of_val(&tid));
    id.copy_from_slice(&tid.to_le_bytes());
    let with_newline = os::read_start(CStr::from_bytes_until_nul(&path).ok()?, name)?;
    Some(id.len() + with_newline.checked_sub(1)?)
}
