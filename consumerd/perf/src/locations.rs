//! Gives each location in the code a small number, by which the trace refers to it.

use std::path::Path;
use std::sync::Arc;

use crate::image::Image;
use crate::lock;
use crate::process::Mapping;
use crate::symbolizer::Symbolizer;

pub struct Locations {
    symbolizer: Symbolizer,
    next_id: u32,
    kernel: Arc<Image>,
    nowhere: Arc<Image>,
}

impl Locations {
    pub fn new(symbolizer: Symbolizer) -> Self {
        let nowhere = Arc::new(Image::unknown(Path::new("[unknown]"), None));
        Self { symbolizer, next_id: 0, kernel: Arc::new(Image::kernel()), nowhere }
    }

    pub fn in_kernel(&mut self, address: u64) -> u32 {
        self.id(&Arc::clone(&self.kernel), address)
    }

    pub fn in_process(&mut self, mapping: Option<&Mapping>, address: u64) -> u32 {
        match mapping {
            Some(mapping) => self.id(&mapping.image, mapping.offset_of(address)),
            None => self.id(&Arc::clone(&self.nowhere), 0),
        }
    }

    fn id(&mut self, image: &Arc<Image>, offset: u64) -> u32 {
        // Generated code is one location, or there would be no end to the numbers.
        let offset = if image.has_offsets() { offset } else { 0 };
        *lock(&image.locations).entry(offset).or_insert_with(|| {
            let id = self.next_id;
            self.next_id += 1;
            self.symbolizer.name(id, image, offset);
            id
        })
    }

    pub fn finish(self) {
        self.symbolizer.finish();
    }
}
