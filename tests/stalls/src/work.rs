//! The requests, and the ways in which a case loses time.

use std::hint::black_box;
use std::io::Write;
use std::time::{Duration, Instant};

pub const STALL: Duration = Duration::from_millis(60);
/// Between one request and the next.
pub const PAUSE: Duration = Duration::from_millis(1);
pub const STALLED_KEY: u32 = 7;

/// The stalled key comes four times, and every other key once.
pub fn keys() -> impl Iterator<Item = u32> {
    (0..120).map(|index| if index % 30 == 20 { STALLED_KEY } else { 100 + index })
}

#[inline(always)]
pub fn spin(time: Duration) {
    let began = Instant::now();
    while began.elapsed() < time {
        black_box((0..20_000_u64).fold(1, |sum: u64, it| black_box(sum.wrapping_mul(it | 1))));
    }
}

#[inline(never)]
pub fn compress() {
    spin(STALL);
}

#[inline(never)]
pub fn back_off() {
    std::thread::sleep(STALL);
    black_box(());
}

/// In the folder `$STALLS_DISK`.
#[inline(never)]
pub fn flush_journal() {
    let folder = std::path::PathBuf::from(std::env::var_os("STALLS_DISK").unwrap());
    let mut file =
        std::fs::File::options().create(true).append(true).open(folder.join("journal")).unwrap();
    let began = Instant::now();
    while began.elapsed() < STALL {
        file.write_all(&[1; 4096]).unwrap();
        file.sync_all().unwrap();
    }
}

#[inline(never)]
pub fn grow_table() {
    let began = Instant::now();
    while began.elapsed() < STALL {
        // Too large for the allocator to keep, so each one's pages are new.
        let mut table = vec![0_u8; 40 << 20];
        for page in table.chunks_mut(4096) {
            page[0] = 1;
        }
        black_box(table);
    }
}
