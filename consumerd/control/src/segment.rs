//! One segment, checked and mapped.

use std::fs::{File, OpenOptions};
use std::os::unix::fs::{FileExt, MetadataExt};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use anyhow::{Context, Result, anyhow, bail, ensure};
use ust_abi::area::{Area, Layout};
use ust_abi::catalog::Site;
use ust_abi::ring::{Protocol, Ring};
use ust_abi::segment::{
    self, ABI_VERSION, BASE_BYTES, BYTE_ORDER, Base, CATALOG_START, HEAP_START, Identity, Version,
};
use ust_abi::spec::Settings;
use ust_abi::state_store::{self, StoreHead};
use zerocopy::{FromZeros, IntoBytes};

use crate::catalog::Catalog;
use crate::kernel;
use crate::mapping::Mapping;
use crate::remains::Remains;

#[derive(Debug)]
pub struct Segment {
    /// Opened for this value alone, so its locks are its own.
    pub(crate) file: File,
    pub(crate) file_bytes: u64,
    inherited_catalog: Option<File>,
    base: Mapping,
    pub identity: Identity,
    pub(crate) version: Version,
    pub inode: u64,
    /// The owner, as this process sees it.
    pub pid: u32,
    /// Where it is, if it is a file under `UST_SHM_DIR`.
    pub path: Option<PathBuf>,
    /// The user who handed it to an inbox, if that is how it came.
    sender: Option<u32>,
    /// If it was rebuilt from a dump or a core.
    pub remains: Option<Arc<Remains>>,
}

impl Segment {
    /// `None` if the file is no segment, or not one yet. `inherited_catalog` opens the file that has an
    /// inode.
    pub fn open(
        path: &Path,
        pid: Option<u32>,
        inherited_catalog: impl FnOnce(u64) -> Option<File>,
    ) -> Result<Option<Self>> {
        let file = OpenOptions::new().read(true).write(true).open(path)?;
        let (metadata, mut identity) = (file.metadata()?, Identity::new_zeroed());
        if !metadata.is_file()
            || file.read_exact_at(identity.as_mut_bytes(), 0).is_err()
            || identity.magic != segment::MAGIC
        {
            return Ok(None);
        }
        let (order, version) = (identity.byte_order, identity.abi_version);
        if order == BYTE_ORDER.swap_bytes() {
            let version = version.swap_bytes();
            bail!(
                "its segment is ABI version {version} in the other byte order, and this tool reads little-endian version {ABI_VERSION}"
            );
        }
        ensure!(
            order == BYTE_ORDER && version > 0 && metadata.len() > HEAP_START,
            "its segment is damaged"
        );
        let version = Version::from_number(version).with_context(|| {
            format!("its segment is ABI version {version}, and this tool reads up to version {ABI_VERSION}; upgrade ust")
        })?;

        let inherited_catalog = match identity.inherited_catalog_bytes {
            0 => None,
            _ => Some(
                inherited_catalog(identity.inherited_catalog_inode)
                    .context("it has closed the descriptor of its catalog")?,
            ),
        };
        let base = Mapping::new(&file, 0, BASE_BYTES).context("cannot map its segment")?;
        let path = path.canonicalize().ok().filter(|_| metadata.nlink() > 0);
        let (file_bytes, inode, pid) =
            (metadata.len(), metadata.ino(), pid.unwrap_or(identity.pid));
        Ok(Some(Self {
            file,
            file_bytes,
            inherited_catalog,
            base,
            identity,
            version,
            inode,
            pid,
            path,
            sender: None,
            remains: None,
        }))
    }

    /// The same segment, with locks of its own.
    pub fn reopen(&self) -> Result<Self> {
        let inherited_catalog = |_| self.inherited_catalog.as_ref()?.try_clone().ok();
        let path = crate::procfs::own_descriptor(&self.file);
        let own = Self::open(&path, Some(self.pid), inherited_catalog)?;
        let (sender, remains) = (self.sender, self.remains.clone());
        Ok(Self { sender, remains, ..own.context("its segment is damaged")? })
    }

    pub(crate) fn of_remains(self, remains: Remains) -> Self {
        Self { remains: Some(Arc::new(remains)), ..self }
    }

    /// How many of the `len` bytes at `offset` are real. Only remains can lack any.
    pub fn held_of(&self, offset: u64, len: u64) -> u64 {
        self.remains.as_ref().map_or(len, |remains| len.min(remains.held_until(offset) - offset))
    }

    /// Whether it was rebuilt from a file that ends too soon.
    pub fn is_cut(&self) -> bool {
        self.remains.as_ref().is_some_and(|remains| remains.is_cut)
    }

    pub fn sent_by(self, uid: u32) -> Self {
        Self { sender: Some(uid), ..self }
    }

    /// A user other than root and `trusted` who may have written to it, if there is one. What `/proc`
    /// shows now is not enough: a program can make or send a segment, and then exec a setuid one.
    pub fn foreign_writer(&self, trusted: u32) -> Result<Option<u32>> {
        let current = crate::procfs::users(self.pid);
        let mut users = [self.file.metadata()?.uid()].into_iter().chain(self.sender).chain(current);
        Ok(users.find(|&uid| uid != 0 && uid != trusted))
    }

    pub fn base(&self) -> &Base {
        // SAFETY: the mapping is that long, and lives as long as `self`.
        unsafe { Base::at(self.base.start()) }
    }

    /// Differs between segments, and is the same for every consumer of one.
    pub fn key(&self) -> u64 {
        self.identity.key()
    }

    /// The name of the program's executable.
    pub fn program(&self) -> String {
        String::from_utf8_lossy(
            self.identity.name.split(|&byte| byte == 0).next().unwrap_or_default(),
        )
        .into_owned()
    }

    /// For whoever starts a trace here, if the program was given `UST_SHM_DIR` and could not use it.
    pub fn shm_dir_warning(&self) -> Option<String> {
        let errno = Some(self.identity.shm_dir_error).filter(|&errno| errno != 0)?;
        Some(format!(
            "process {} cannot keep its segment in UST_SHM_DIR: {}; `ustctl recover` will find none of its events",
            self.pid,
            nix::errno::Errno::from_raw(errno.into()).desc()
        ))
    }

    /// Why some markers record nothing, of those that `is_wanted`.
    pub fn reasons_for_silence(&self, is_wanted: impl Fn(&Site) -> bool) -> Vec<String> {
        let catalog = self.catalog();
        let dormant =
            (0..catalog.count()).filter(|&id| self.site_flags(id) & segment::SITE_DORMANT != 0);
        // A name with a wildcard stands for a whole provider, whose markers are unknown.
        let wanted = dormant
            .filter_map(|id| catalog.site(id))
            .filter(|site| site.name.ends_with('*') || is_wanted(site));
        let (left_out, refused): (Vec<_>, Vec<_>) = wanted.partition(|site| site.form.is_listed());
        let (pid, others) = (self.pid, left_out.len().saturating_sub(1));
        let refused = refused.into_iter().map(|Site { name, format, .. }| {
            format!("process {pid} cannot record {name}: {}", format.as_deref().unwrap_or_default())
        });
        let left_out = left_out.first().map(|Site { name, .. }| {
            let others = if others > 0 { format!(" and {others} more") } else { String::new() };
            format!("process {pid} cannot record {name}{others}: it has only those of LTTng's tracepoints that it was launched with")
        });
        refused.chain(left_out).chain(self.full_catalog_warning()).collect()
    }

    fn full_catalog_warning(&self) -> Option<String> {
        let refused = self.base().refused_sites.load(Relaxed);
        let or_folder = if self.path.is_some() { ", or UST_SHM_DIR has room for" } else { "" };
        (refused > 0).then(|| {
            format!(
                "process {} has more markers than a catalog holds{or_folder}, and {refused} stay off",
                self.pid
            )
        })
    }

    /// Whether the program can do what `--realtime` asks.
    pub fn knows_realtime(&self) -> bool {
        self.version != Version::V1
    }

    pub fn protocol(&self) -> Protocol {
        if self.identity.uses_rseq != 0 { Protocol::Rseq } else { Protocol::Portable }
    }

    fn is_locked(&self, byte: u64) -> bool {
        kernel::is_byte_locked(&self.file, byte).unwrap_or(false)
    }

    /// False once the program has exited, exec'd or unloaded the tracer, after which nothing writes.
    pub fn is_in_use(&self) -> bool {
        self.is_locked(segment::OWNER_LOCK)
    }

    pub fn has_consumer(&self, slot: usize) -> bool {
        self.is_locked(segment::consumer_lock(slot))
    }

    /// Makes this the slot's only consumer, until it lets go, is dropped or its process dies.
    pub fn claim(&self, slot: usize) -> bool {
        self.set_consumer_lock(slot, libc::F_WRLCK)
    }

    pub fn let_go(&self, slot: usize) {
        self.set_consumer_lock(slot, libc::F_UNLCK);
    }

    fn set_consumer_lock(&self, slot: usize, kind: libc::c_int) -> bool {
        kernel::byte_lock(&self.file, libc::F_OFD_SETLK, kind, segment::consumer_lock(slot)).is_ok()
    }

    pub fn catalog(&self) -> Catalog {
        let mut catalog = Catalog::default();
        self.update_catalog(&mut catalog);
        catalog
    }

    /// Adds what the program has published since.
    pub fn update_catalog(&self, catalog: &mut Catalog) {
        let published = self.held_of(CATALOG_START, self.base().catalog_bytes() as u64) as usize;
        let inherited = published.min(self.identity.inherited_catalog_bytes as usize);
        for (file, origin, end) in [
            (self.inherited_catalog.as_ref(), 0, inherited),
            (Some(&self.file), CATALOG_START, published),
        ] {
            let known = catalog.bytes.len();
            if let (Some(file), true) = (file, known < end) {
                catalog.bytes.resize(end, 0);
                // What cannot be read stays zero, where the entries end.
                _ = file.read_exact_at(&mut catalog.bytes[known..], origin + known as u64);
            }
        }
        catalog.pointer_bits = self.identity.pointer_bits.clamp(32, 64).next_power_of_two();
        catalog.index(self.version);
    }

    pub fn site_flags(&self, id: usize) -> u8 {
        self.base().site_flags[id].load(Relaxed)
    }

    /// The markers that the program has now.
    pub fn markers<'a>(&'a self, catalog: &'a Catalog) -> impl Iterator<Item = (usize, &'a Site)> {
        self.markers_named(catalog, |_| true)
    }

    /// Those whose name `is_wanted`. No other is decoded.
    pub fn markers_named<'a>(
        &'a self,
        catalog: &'a Catalog,
        is_wanted: impl Fn(&[u8]) -> bool,
    ) -> impl Iterator<Item = (usize, &'a Site)> {
        let is_wanted = move |name| is_wanted(name) && !ust_abi::pattern::is_internal(name);
        let wanted =
            catalog.entries().filter(move |(_, entry)| is_wanted(ust_abi::catalog::name(entry)));
        wanted.filter_map(|(id, _)| Some((id, catalog.site(id)?))).filter(|&(id, site)| {
            site.form.is_listed() && self.site_flags(id) & segment::SITE_RETIRED == 0
        })
    }

    pub fn area(&self, settings: &Settings) -> Result<MappedArea> {
        let layout = Layout::new(settings, self.identity.pointer_bits)
            .map_err(|refusal| anyhow!("{refusal}"))?;
        let inside = (HEAP_START..self.file_bytes.saturating_sub(layout.bytes() as u64))
            .contains(&settings.area);
        ensure!(
            inside && settings.area.is_multiple_of(segment::ALIGN),
            "the trace's settings are damaged"
        );
        let mapping = Mapping::new(&self.file, settings.area, layout.bytes())
            .context("cannot map the trace's rings")?;
        // SAFETY: the mapping is the area's, and `MappedArea` lends the view no longer than it lives.
        let area =
            unsafe { Area::at(mapping.start(), layout, *settings, self.protocol(), self.version) };
        Ok(MappedArea { area, mapping })
    }

    pub fn state_store(&self) -> Result<MappedStore<'_>> {
        let mapping = Mapping::new(&self.file, state_store::START, state_store::BYTES)?;
        Ok(MappedStore { head: &self.base().state_store, mapping })
    }
}

#[derive(Debug)]
pub struct MappedStore<'a> {
    head: &'a StoreHead,
    mapping: Mapping,
}

impl MappedStore<'_> {
    pub fn ring(&self) -> Ring<'_> {
        // SAFETY: the mapping is the store's, and lives as long as `self`.
        unsafe { self.head.ring(self.mapping.start()) }
    }
}

#[derive(Debug)]
pub struct MappedArea {
    area: Area<'static>,
    mapping: Mapping,
}

impl MappedArea {
    #[inline]
    pub fn get(&self) -> &Area<'_> {
        &self.area
    }

    /// Takes the pages out of this process's resident set. They stay in the segment.
    pub fn unmap_pages(&self) {
        self.mapping.unmap_pages();
    }
}
