//! Gives each location in the code a small number, by which the trace refers to it.

use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::Relaxed;

use crate::image::Image;
use crate::kernel::record::Sample;
use crate::lock;
use crate::process::{Mapping, WatchedProcess};
use crate::symbolizer::Symbolizer;
use crate::unwind::unwind;

/// Beyond so many places in one process's generated code, the rest share one location.
const MOST_GENERATED: usize = 1 << 17;

/// Location ids, leaf first, as a packet stores them.
pub type Stack = Vec<[u8; 4]>;

/// Hands out ids. The samplers that write to one trace, one after another, share it.
#[derive(Clone, Debug, Default)]
pub struct LocationIds(Arc<AtomicU32>);

impl LocationIds {
    pub fn starting_at(first: u32) -> Self {
        Self(Arc::new(first.into()))
    }
}

pub struct Locations {
    pub symbolizer: Symbolizer,
    ids: LocationIds,
    kernel: Arc<Image>,
    nowhere: Arc<Image>,
    addresses: Vec<u64>,
}

impl Locations {
    pub fn new(symbolizer: Symbolizer, ids: LocationIds) -> Self {
        let nowhere = Arc::new(Image::unknown(Path::new("[unknown]"), None));
        Self { symbolizer, ids, kernel: Arc::new(Image::kernel()), nowhere, addresses: Vec::new() }
    }

    /// Unwinds a sample. The stack has at least one location.
    pub fn stack(&mut self, process: Option<&WatchedProcess>, sample: &Sample<'_>) -> Stack {
        self.addresses.clear();
        if let Some(process) = process {
            unwind(sample, process, &mut self.addresses);
        }
        let in_kernel = sample.kernel_chain.iter().enumerate().map(|(depth, address)| {
            let call = address.wrapping_sub((depth > 0).into());
            self.id(&self.kernel, call)
        });
        let in_process =
            |address| self.in_process(process.and_then(|it| it.mapping(address)), address);
        let ids = in_kernel.chain(self.addresses.iter().copied().map(in_process));
        let mut stack: Stack = ids.map(u32::to_le_bytes).collect();
        if stack.is_empty() {
            stack.push(in_process(sample.ip).to_le_bytes());
        }
        stack
    }

    pub fn in_process(&self, mapping: Option<&Mapping>, address: u64) -> u32 {
        match mapping {
            Some(mapping) => self.id(&mapping.image, mapping.offset_of(address)),
            None => self.id(&self.nowhere, 0),
        }
    }

    fn id(&self, image: &Arc<Image>, offset: u64) -> u32 {
        let mut known = lock(&image.locations);
        // Otherwise there would be no end to the numbers.
        let is_full = image.is_generated() && known.len() >= MOST_GENERATED;
        let is_own = image.has_offsets() && (!is_full || known.contains_key(&offset));
        let offset = if is_own { offset } else { 0 };
        *known.entry(offset).or_insert_with(|| {
            let id = self.ids.0.fetch_add(1, Relaxed);
            self.symbolizer.name(id, image, offset);
            id
        })
    }
}
