//! What a blocked system call is waiting for, from its arguments.

use std::os::unix::ffi::OsStringExt;
use std::time::Duration;

use nix::time::ClockId;

use super::memory::Memory;
use super::sockets::Sockets;
use crate::kernel;
use crate::procfs::{self, Blockage};

/// How far from its futex a lock of glibc's has the id of its holder: 8 bytes in a mutex, and 12
/// or 16 in a read-write lock, which has two futexes. `pthread_join` waits on the id itself.
/// Readers tell by the stack whether it is any of these.
const HOLDER_OFFSETS: [usize; 4] = [8, 12, 16, 0];

#[derive(Debug, Default)]
pub struct Call {
    /// A system call, or `page_fault` or `stopped` for a thread that is in none.
    pub name: &'static str,
    /// The file, the socket or the peer. For a futex that other processes can wake, `shared`.
    pub object: Vec<u8>,
    /// Of a futex.
    pub address: u64,
    /// The thread that holds the futex's lock, if it is a lock of glibc's.
    pub holder: Option<u32>,
    /// When its time is up.
    pub deadline: Option<u64>,
    /// It waits for nothing but time.
    pub is_timer: bool,
}

impl Call {
    /// Whether threads with nothing to do wait in this call.
    pub fn may_be_idle(blockage: &Blockage) -> bool {
        name_of(blockage).is_some_and(|name| name.starts_with("futex") || name.starts_with("epoll"))
    }

    /// `began` is when thread `tid` blocked. `is_thread` knows the other threads of its process.
    pub fn decode(
        blockage: &Blockage,
        tid: u32,
        began: Option<u64>,
        is_thread: impl Fn(u32) -> bool,
        sockets: &mut Sockets,
    ) -> Self {
        let Some(full_name) = name_of(blockage) else {
            let name = if procfs::is_stopped(tid) { "stopped" } else { "page_fault" };
            return Self { name, ..Self::default() };
        };
        // A 32-bit program has a second call of these names, with 64-bit times.
        let name = full_name.trim_end_matches("_time64");
        let (memory, arguments) = (Memory::of(tid), blockage.arguments);
        let time = |index: usize| {
            timespec(memory, arguments[index], blockage.is_wide() || name != full_name)
        };
        let after = |index| began?.checked_add(time(index)?);
        let at = |clock, index| on_our_clock(clock, time(index)?);
        let mut descriptor = |fd: u32| describe_descriptor(tid, fd, sockets);
        let mut call = Self { name, ..Self::default() };
        match name {
            "futex" => {
                let (address, flags) = (arguments[0], arguments[1] as i32);
                let is_realtime = flags & libc::FUTEX_CLOCK_REALTIME != 0;
                let clock = if is_realtime { libc::CLOCK_REALTIME } else { libc::CLOCK_MONOTONIC };
                let command = flags & libc::FUTEX_CMD_MASK;
                let mut words = [[0; 4]; 5];
                memory.read(address, words.as_flattened_mut());
                call.address = address;
                if flags & libc::FUTEX_PRIVATE_FLAG == 0 {
                    call.object = b"shared".into();
                }
                call.holder = HOLDER_OFFSETS
                    .map(|by| u32::from_ne_bytes(words[by / 4]))
                    .into_iter()
                    .find(|&it| is_thread(it));
                call.deadline = match command {
                    libc::FUTEX_WAIT => after(3),
                    libc::FUTEX_WAIT_BITSET => at(clock, 3),
                    _ => None,
                };
            }
            "nanosleep" => (call.is_timer, call.deadline) = (true, after(0)),
            "clock_nanosleep" => {
                let is_absolute = arguments[1] as i32 & libc::TIMER_ABSTIME != 0;
                call.is_timer = true;
                call.deadline = if is_absolute { at(arguments[0] as i32, 2) } else { after(2) };
            }
            "select" | "_newselect" | "pselect6" => call.is_timer = arguments[0] as u32 == 0,
            "poll" | "ppoll" => match arguments[1] as u32 {
                0 => call.is_timer = true,
                1 => call.object = memory.u32(arguments[0]).map(descriptor).unwrap_or_default(),
                count => call.object = format!("{count} descriptors").into_bytes(),
            },
            "read" | "readv" | "pread64" | "preadv" | "preadv2" | "write" | "writev"
            | "pwrite64" | "pwritev" | "pwritev2" | "fsync" | "fdatasync" | "sync_file_range"
            | "syncfs" | "flock" | "fcntl" | "fcntl64" | "ioctl" | "recvfrom" | "recvmsg"
            | "recvmmsg" | "sendto" | "sendmsg" | "sendmmsg" | "accept" | "accept4" | "connect"
            | "ftruncate" | "fallocate" | "getdents64" | "splice" | "sendfile"
            | "copy_file_range" => call.object = descriptor(arguments[0] as u32),
            "open" | "creat" | "stat" | "lstat" | "access" | "unlink" | "rename" | "mkdir"
            | "rmdir" | "truncate" => call.object = memory.text(arguments[0]),
            "openat" | "openat2" | "newfstatat" | "statx" | "faccessat" | "unlinkat"
            | "renameat" | "renameat2" | "mkdirat" => call.object = memory.text(arguments[1]),
            _ => {}
        }
        // A thread that is blocked past its deadline has another clock, as in a time namespace.
        call.deadline = call.deadline.filter(|&deadline| deadline + super::TICK_NS > kernel::now());
        call
    }
}

/// `None` for a thread that is in no system call.
fn name_of(blockage: &Blockage) -> Option<&'static str> {
    let number = blockage.call?;
    let name = match blockage.is_wide() {
        _ if cfg!(target_arch = "aarch64") => syscalls::Sysno::new(number).map(|it| it.name()),
        true => syscalls::x86_64::Sysno::new(number).map(|it| it.name()),
        false => syscalls::x86::Sysno::new(number).map(|it| it.name()),
    };
    Some(name.unwrap_or("syscall"))
}

/// In nanoseconds. `None` if it is centuries away.
fn timespec(memory: Memory, address: u64, is_wide: bool) -> Option<u64> {
    let (seconds, nanos) = match is_wide {
        true => memory.array(address).map(u128::from_le_bytes).map(|it| (it as u64, it >> 64))?,
        false => memory
            .array(address)
            .map(u64::from_le_bytes)
            .map(|it| (it << 32 >> 32, (it >> 32).into()))?,
    };
    (seconds < 1 << 33).then(|| seconds * 1_000_000_000 + u64::from(nanos as u32))
}

fn on_our_clock(clock: libc::clockid_t, ns: u64) -> Option<u64> {
    let now = Duration::from(ClockId::from_raw(clock).now().ok()?).as_nanos() as u64;
    (kernel::now() + ns).checked_sub(now)
}

fn describe_descriptor(tid: u32, fd: u32, sockets: &mut Sockets) -> Vec<u8> {
    let target = std::fs::read_link(format!("/proc/{tid}/fd/{fd}")).unwrap_or_default();
    let inode = || target.to_str()?.strip_prefix("socket:[")?.strip_suffix(']')?.parse().ok();
    match inode().and_then(|inode| sockets.describe(tid, inode)) {
        Some(description) => description.into(),
        None => target.into_os_string().into_vec(),
    }
}
