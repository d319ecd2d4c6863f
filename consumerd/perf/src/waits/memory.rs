//! Reads another process's memory, while it runs.

use std::io::IoSliceMut;

use nix::sys::uio::{RemoteIoVec, process_vm_readv};
use nix::unistd::Pid;

const PAGE: usize = 4096;

#[derive(Clone, Copy)]
pub struct Memory(Pid);

impl Memory {
    pub fn of(tid: u32) -> Self {
        Self(Pid::from_raw(tid as i32))
    }

    /// Fills `bytes` as far as memory is mapped, and gives the count.
    pub fn read(self, address: u64, bytes: &mut [u8]) -> usize {
        let Ok(start) = usize::try_from(address) else { return 0 };
        let end = start.saturating_add(bytes.len());
        // The kernel promises a partial result only between the pieces that it is given.
        let next_page = |base: usize| (base / PAGE + 1).saturating_mul(PAGE).min(end);
        let bases = std::iter::successors(Some(start), |&base| Some(next_page(base)));
        let piece = |base| RemoteIoVec { base, len: next_page(base) - base };
        let pieces = Vec::from_iter(bases.take_while(|&base| base < end).map(piece));
        process_vm_readv(self.0, &mut [IoSliceMut::new(bytes)], &pieces).unwrap_or(0)
    }

    pub fn array<const N: usize>(self, address: u64) -> Option<[u8; N]> {
        let mut bytes = [0; N];
        (address != 0 && self.read(address, &mut bytes) == N).then_some(bytes)
    }

    pub fn u32(self, address: u64) -> Option<u32> {
        self.array(address).map(u32::from_ne_bytes)
    }

    /// A C string, cut at `PATH_MAX`.
    pub fn text(self, address: u64) -> Vec<u8> {
        let mut text = vec![0; libc::PATH_MAX as usize];
        self.read(address, &mut text);
        text.truncate(text.iter().position(|&byte| byte == 0).unwrap_or(text.len()));
        text
    }
}
