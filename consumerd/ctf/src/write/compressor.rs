//! Compresses the packets of one trace, on whichever threads write them.

use std::io;
use std::sync::{Arc, PoisonError, RwLock};

use crate::class::Classes;
use crate::compression;
use crate::event::Decoder;

#[derive(Debug)]
pub struct Compressor {
    classes: Arc<Classes>,
    decoder: RwLock<Decoder>,
}

impl Compressor {
    pub fn new(classes: &Arc<Classes>) -> Self {
        Self { classes: Arc::clone(classes), decoder: RwLock::default() }
    }

    pub fn compress(&self, packets: &[u8]) -> io::Result<Vec<u8>> {
        let decoder = || self.decoder.read().unwrap_or_else(PoisonError::into_inner);
        if !decoder().knows_all(&self.classes) {
            self.decoder.write().unwrap_or_else(PoisonError::into_inner).learn(&self.classes);
        }
        compression::compress(packets, &decoder().shapes)
    }
}
