//! Finds segments in an ELF core. It reads only the program headers, which come first, so a core
//! that was cut gives what it has.

use std::fs::File;
use std::ops::Range;
use std::os::unix::fs::FileExt;
use std::sync::atomic::Ordering::Relaxed;

use anyhow::{Context, Result, bail, ensure};
use object::elf::{ET_CORE, FileHeader32, FileHeader64, PT_LOAD};
use object::read::elf::{FileHeader, ProgramHeader};
use object::{Endianness, FileKind, ReadCache};
use ust_abi::area::Layout;
use ust_abi::segment::{BASE_BYTES, CATALOG_START, MAGIC};
use ust_abi::spec::Mode;
use ust_abi::state_store;

use super::{Rebuilt, RemainsKind};
use crate::segment::Segment;

/// Memory of the process, and where the core has it.
struct Load {
    addresses: Range<u64>,
    offset: u64,
}

struct Core<'a> {
    file: &'a File,
    loads: Vec<Load>,
    is_cut: bool,
}

pub(super) fn read(file: &File) -> Result<Vec<Segment>> {
    let data = ReadCache::new(file);
    let loads = match FileKind::parse(&data) {
        Ok(FileKind::Elf32) => loads::<FileHeader32<Endianness>>(&data),
        _ => loads::<FileHeader64<Endianness>>(&data),
    }?;
    let len = file.metadata()?.len();
    let ends_late =
        |it: &Load| it.offset.saturating_add(it.addresses.end - it.addresses.start) > len;
    let core = Core { file, is_cut: loads.iter().any(ends_late), loads };

    let mut segments = Vec::new();
    for load in &core.loads {
        let mut start = [0; MAGIC.len()];
        if file.read_exact_at(&mut start, load.offset).is_ok() && start == MAGIC {
            segments.extend(core.segment_at(load.addresses.start)?);
        }
    }
    match segments.is_empty() {
        true if core.is_cut => {
            bail!("it is cut off, and no flight recorder is in what is left; raise `ulimit -c`")
        }
        true => bail!(
            "it has none of ust's memory: the program has no tracer, or its coredump_filter leaves shared memory out, or it ran with UST_SHM_DIR, and then that folder has the rings"
        ),
        false => Ok(segments),
    }
}

fn loads<Elf: FileHeader<Endian = Endianness>>(data: &ReadCache<&File>) -> Result<Vec<Load>> {
    let damaged = "its ELF headers are cut or damaged";
    let header = Elf::parse(data).ok().context(damaged)?;
    let endian = header.endian()?;
    ensure!(header.e_type(endian) == ET_CORE, "it is a program or a library, and not a core");
    let headers = header.program_headers(endian, data).ok().context(damaged)?;
    let load = |header: &Elf::ProgramHeader| {
        let (address, (offset, len)) = (header.p_vaddr(endian).into(), header.file_range(endian));
        let addresses = address..u64::checked_add(address, len)?;
        (header.p_type(endian) == PT_LOAD && len > 0).then_some(Load { addresses, offset })
    };
    Ok(headers.iter().filter_map(load).collect())
}

impl Core<'_> {
    /// The segment whose front was at `address`.
    fn segment_at(&self, address: u64) -> Result<Option<Segment>> {
        let mut rebuilt = Rebuilt::new(RemainsKind::Core)?;
        rebuilt.remains.is_cut = self.is_cut;
        self.copy(address, BASE_BYTES, &mut rebuilt, 0)?;
        let Some(front) = rebuilt.segment()? else { return Ok(None) };
        let (base, postmortem) = (front.base(), &front.base().postmortem);
        let mut parts = vec![
            (&postmortem.catalog, base.catalog_bytes(), CATALOG_START),
            (&postmortem.state_store, state_store::BYTES, state_store::START),
        ];
        for trace in front.traces().filter(|it| it.spec.settings.mode() == Mode::Overwrite) {
            let settings = trace.spec.settings;
            let layout = Layout::new(&settings, front.identity.pointer_bits).ok();
            let layout = layout.filter(|_| settings.area < Rebuilt::BYTES);
            parts.extend(
                layout.map(|it| (&postmortem.areas[trace.slot], it.bytes(), settings.area)),
            );
        }
        for (address, len, offset) in parts {
            self.copy(address.load(Relaxed), len, &mut rebuilt, offset)?;
        }
        rebuilt.segment()
    }

    /// Copies what the core has of the `len` bytes at `address` to `offset` in the segment.
    fn copy(&self, address: u64, len: usize, to: &mut Rebuilt, offset: u64) -> Result<()> {
        for load in self.loads.iter().filter(|_| address != 0) {
            let start = load.addresses.start.max(address);
            let end = load.addresses.end.min(address.saturating_add(len as u64));
            if start < end {
                let from = load.offset.saturating_add(start - load.addresses.start);
                to.copy(
                    self.file,
                    from..from.saturating_add(end - start),
                    offset + (start - address),
                )?;
            }
        }
        Ok(())
    }
}
