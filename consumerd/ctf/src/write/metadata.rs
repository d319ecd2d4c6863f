//! Keeps CTF's description of the events up to date.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use super::space::{Claim, Space};
use super::{ctf2, tsdl};
use crate::class::Classes;
use crate::error::Error;
use crate::journal::{CtfVersion, Header};
use crate::layout::{self, METADATA};

#[derive(Debug)]
pub struct Metadata {
    path: PathBuf,
    header: Header,
    classes: Arc<Classes>,
    /// How many classes the file has, once this writer has written it.
    class_count: Option<usize>,
    claim: Claim,
}

impl Metadata {
    pub fn new(dir: &Path, header: &Header, classes: Arc<Classes>, space: &Arc<Space>) -> Self {
        let path = dir.join(METADATA);
        let claim = space.claim_existing(layout::len_of(&path));
        Self { path, header: header.clone(), classes, class_count: None, claim }
    }

    pub fn len(&self) -> u64 {
        self.claim.bytes()
    }

    /// Makes the file describe the first `class_count` classes. This must come before readers see
    /// an event of one of them.
    pub fn publish(&mut self, class_count: usize) -> Result<(), Error> {
        // Other readers must not take a compressed trace for CTF.
        if self.class_count < Some(class_count) && !self.header.compressed {
            let classes = &self.classes.since(0)[..class_count];
            let write = match self.header.ctf {
                CtfVersion::V1_8 => tsdl::write_metadata,
                CtfVersion::V2 => ctf2::write_metadata,
            };
            self.claim.replace(&self.path, |out| write(out, &self.header, classes))?;
            self.class_count = Some(class_count);
        }
        Ok(())
    }
}
