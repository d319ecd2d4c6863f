//! Finds the very file that a process has mapped, and shares it among processes.

use std::collections::HashMap;
use std::fs::File;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use super::Image;
use super::elf::ElfFile;
use crate::kernel::record::{Identity, Region};
use crate::{kernel, procfs};

/// How many images that no process maps are kept, in case one is run again.
const IDLE_IMAGES: usize = 64;
const VDSO: &str = "[vdso]";

#[derive(Default)]
pub struct Store {
    /// Each with the time of its last mapping.
    by_path: HashMap<PathBuf, Vec<(Arc<Image>, u64)>>,
    /// The 32-bit one and the 64-bit one.
    vdsos: [Option<Arc<Image>>; 2],
}

/// `path` as seen by a process whose root is `root`.
pub fn below(root: &Path, path: &Path) -> PathBuf {
    root.join(path.strip_prefix("/").unwrap_or(path))
}

pub fn hex(bytes: &[u8]) -> String {
    bytes.iter().map(|byte| format!("{byte:02x}")).collect()
}

impl Store {
    /// The image of a region that thread `tid` had mapped at `ts`.
    pub fn image(&mut self, tid: u32, region: &Region, ts: u64) -> Arc<Image> {
        if region.path == Path::new(VDSO)
            && let Some(vdso) = self.vdso(tid, region)
        {
            return vdso;
        }
        let known = self.by_path.entry(region.path.clone()).or_default();
        let image = find(known, tid, region, ts).unwrap_or_else(|| {
            let build_id = match &region.identity {
                Identity::BuildId(id) => Some(id.clone()),
                Identity::Inode(_) => None,
            };
            let mut images = known.iter().map(|(image, _)| image);
            let same = images.find(|image| image.file().is_none() && image.build_id == build_id);
            same.cloned().unwrap_or_else(|| Arc::new(Image::unknown(&region.path, build_id)))
        });
        known.retain(|(other, _)| !Arc::ptr_eq(other, &image));
        known.push((Arc::clone(&image), ts));
        image
    }

    /// Closes the images that have been out of use for longest.
    pub fn trim(&mut self) {
        let is_idle = |image: &Arc<Image>| Arc::strong_count(image) == 1;
        let idle = self.by_path.values().flatten().filter(|(image, _)| is_idle(image));
        let mut uses: Vec<u64> = idle.map(|&(_, used)| used).collect();
        uses.sort_unstable();
        let Some(&newest_evicted) = uses.iter().rev().nth(IDLE_IMAGES) else { return };
        self.by_path.retain(|_, images| {
            images.retain(|(image, used)| !is_idle(image) || *used > newest_evicted);
            !images.is_empty()
        });
    }

    /// The kernel gives all processes of one width the same code, so ours may stand for theirs.
    fn vdso(&mut self, tid: u32, region: &Region) -> Option<Arc<Image>> {
        let wide = region.start > u32::MAX.into();
        let slot = &mut self.vdsos[usize::from(wide)];
        if slot.is_none() {
            let owner = if wide == (usize::BITS == 64) { std::process::id() } else { tid };
            let region = procfs::regions(owner).into_iter().find(|own| own.path == region.path)?;
            let mut code = vec![0; (region.end - region.start) as usize];
            File::open(format!("/proc/{owner}/mem"))
                .ok()?
                .read_exact_at(&mut code, region.start)
                .ok()?;
            *slot = Image::program(&region.path, ElfFile::in_memory(&code[..])?, Path::new("/"))
                .map(Arc::new);
        }
        slot.clone()
    }
}

fn find(known: &[(Arc<Image>, u64)], tid: u32, region: &Region, ts: u64) -> Option<Arc<Image>> {
    let Region { start, end, path, identity, .. } = region;
    let mut known = known.iter().filter_map(|(image, _)| Some((image, image.file()?)));
    let is_build = |image: &Image| match identity {
        Identity::BuildId(id) => image.build_id.as_ref() == Some(id),
        Identity::Inode(_) => true,
    };
    if matches!(identity, Identity::BuildId(_))
        && let Some((image, _)) = known.find(|(image, file)| is_build(image) && file.is_unchanged())
    {
        return Some(Arc::clone(image));
    }
    let process = PathBuf::from(format!("/proc/{tid}"));
    let root = process.join("root");
    // The last two reach a deleted file: any, with privileges, and the executable without.
    let places = [
        below(&root, path),
        path.clone(),
        process.join(format!("map_files/{start:x}-{end:x}")),
        process.join("exe"),
    ];
    let files =
        places.iter().filter(|_| path.is_absolute()).filter_map(|place| ElfFile::open(place));
    files.filter(|file| may_be(file, identity, ts)).find_map(|file| {
        let image = match known.clone().find(|(_, other)| other.version == file.version) {
            Some((image, _)) => Arc::clone(image),
            None => Arc::new(Image::program(path, file, &root)?),
        };
        is_build(&image).then_some(image)
    })
}

/// Without a build id, a file is known by its inode, and by not having been written since `ts`.
/// Devices are not compared, since overlayfs and btrfs give `stat` another one.
fn may_be(file: &ElfFile, identity: &Identity, ts: u64) -> bool {
    let Identity::Inode(inode) = *identity else { return true };
    let now = SystemTime::now();
    let since_mapped = now - Duration::from_nanos(kernel::now().saturating_sub(ts))..now;
    file.version.inode == inode
        && !file.version.modified.is_some_and(|at| since_mapped.contains(&at))
}
