//! Restartable sequences, where the architecture has them.

#[cfg(not(target_arch = "x86_64"))]
mod absent;
#[cfg(target_arch = "x86_64")]
mod registration;
#[cfg(target_arch = "x86_64")]
mod sequences;

#[cfg(not(target_arch = "x86_64"))]
pub use self::absent::*;
#[cfg(target_arch = "x86_64")]
pub use self::{registration::*, sequences::*};
