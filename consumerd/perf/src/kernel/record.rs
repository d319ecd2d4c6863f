//! Decodes the records of a ring, whose layouts `linux/perf_event.h` gives.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;

use perf_event_open_sys::bindings as sys;

use super::Subject;
use super::registers::{self, Registers};

/// What every record carries. It ends most records, and follows a sample's instruction pointer.
pub const STAMP: u64 = (sys::PERF_SAMPLE_TID | sys::PERF_SAMPLE_TIME | sys::PERF_SAMPLE_ID) as u64;
const STAMP_LEN: usize = 24;
/// The period is not asked for: given that flag, a software event ignores its period.
pub const SAMPLE: u64 = STAMP
    | (sys::PERF_SAMPLE_IP
        | sys::PERF_SAMPLE_CALLCHAIN
        | sys::PERF_SAMPLE_REGS_USER
        | sys::PERF_SAMPLE_STACK_USER) as u64;
pub const TRACEPOINT: u64 = STAMP | (sys::PERF_SAMPLE_IP | sys::PERF_SAMPLE_RAW) as u64;

#[derive(Clone, Copy, Debug)]
pub struct Stamp {
    pub pid: u32,
    pub tid: u32,
    pub ts: u64,
    /// The event that we opened, from which the one that wrote the record may be inherited.
    pub event: u64,
}

/// Tells the file that was mapped from another that has taken its name.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Identity {
    BuildId(Vec<u8>),
    Inode(u64),
}

/// Executable memory, as the kernel describes it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Region {
    pub start: u64,
    pub end: u64,
    pub offset: u64,
    pub path: PathBuf,
    pub identity: Identity,
}

#[derive(Debug, Default)]
pub struct Sample<'a> {
    pub ip: u64,
    /// The kernel's frames, innermost first.
    pub kernel_chain: Words<'a>,
    /// The user's program counter, then what following its frame pointers gave.
    pub user_chain: Words<'a>,
    pub registers: Option<Registers>,
    /// The user's stack, from its pointer up.
    pub stack: &'a [u8],
}

#[derive(Clone, Copy, Debug, Default)]
pub struct Words<'a>(&'a [[u8; 8]]);

impl<'a> Words<'a> {
    pub fn iter(self) -> impl Iterator<Item = u64> + 'a {
        self.0.iter().map(|&word| u64::from_ne_bytes(word))
    }

    /// The part of a call chain that follows the word `context`.
    fn section(self, context: u64) -> Self {
        let rest = self.iter().position(|word| word == context).map(|at| &self.0[at + 1..]);
        let rest = Self(rest.unwrap_or_default());
        Self(&rest.0[..rest.iter().take_while(|&word| word < sys::PERF_CONTEXT_MAX).count()])
    }
}

#[derive(Debug)]
#[expect(clippy::large_enum_variant, reason = "one record is decoded at a time, on the stack")]
pub enum Record<'a> {
    Sample(Sample<'a>),
    Map(Region),
    Name {
        pid: u32,
        tid: u32,
        name: String,
        exec: bool,
    },
    Fork {
        pid: u32,
        tid: u32,
        parent_pid: u32,
        parent_tid: u32,
    },
    Exit {
        pid: u32,
        tid: u32,
    },
    SwitchIn,
    SwitchOut {
        preempted: bool,
    },
    Wakeup {
        tid: u32,
        by_interrupt: bool,
    },
    /// Records that found the ring full.
    Lost(u64),
    /// Samples that the hardware dropped.
    Missed(u64),
    Throttled,
}

struct Fields<'a>(&'a [u8]);

impl<'a> Fields<'a> {
    fn array<const N: usize>(&mut self) -> Option<[u8; N]> {
        self.bytes(N as u64)?.try_into().ok()
    }

    fn bytes(&mut self, count: u64) -> Option<&'a [u8]> {
        self.0.split_off(..usize::try_from(count).ok()?)
    }

    fn u32(&mut self) -> Option<u32> {
        self.array().map(u32::from_ne_bytes)
    }

    fn u64(&mut self) -> Option<u64> {
        self.array().map(u64::from_ne_bytes)
    }

    fn words(&mut self, count: u64) -> Option<Words<'a>> {
        Some(Words(self.bytes(count.checked_mul(8)?)?.as_chunks().0))
    }

    fn text(self) -> &'a [u8] {
        self.0.split(|&byte| byte == 0).next().unwrap_or_default()
    }

    /// The record's type and its `misc` flags.
    fn header(&mut self) -> Option<(u32, u32)> {
        let (kind, misc, _size) = (self.u32()?, self.array()?, self.array::<2>()?);
        Some((kind, u16::from_ne_bytes(misc).into()))
    }
}

impl Stamp {
    /// For what we have seen ourselves.
    pub fn at(pid: u32, tid: u32, ts: u64) -> Self {
        Self { pid, tid, ts, event: 0 }
    }

    pub fn of(record: &[u8]) -> Option<Self> {
        let mut fields = Fields(record);
        if fields.header()?.0 == sys::PERF_RECORD_SAMPLE {
            let _ip = fields.u64()?;
        } else {
            fields = Fields(record.last_chunk::<STAMP_LEN>()?);
        }
        Some(Self {
            pid: fields.u32()?,
            tid: fields.u32()?,
            // The kernel ignores time namespaces here, and `clock_gettime` does not.
            ts: fields.u64()?.saturating_add_signed(ust_abi::host::own_time_offset_ns()),
            event: fields.u64()?,
        })
    }
}

impl<'a> Record<'a> {
    /// `None` for a record that is of no use to us.
    pub fn parse(record: &'a [u8], subject: Subject) -> Option<Self> {
        let mut fields = Fields(record);
        let (kind, misc) = fields.header()?;
        Some(match kind {
            sys::PERF_RECORD_SAMPLE => match subject {
                Subject::Wakeups(wakeups) => {
                    let (_ip, _stamp) = (fields.u64()?, fields.array::<STAMP_LEN>()?);
                    let len = fields.u32()?;
                    let (tid, by_interrupt) = wakeups.decode(fields.bytes(len.into())?)?;
                    Self::Wakeup { tid, by_interrupt }
                }
                _ => Self::Sample(sample(fields)?),
            },
            sys::PERF_RECORD_MMAP2 => Self::Map(region(fields, misc)?),
            sys::PERF_RECORD_COMM => Self::Name {
                pid: fields.u32()?,
                tid: fields.u32()?,
                name: String::from_utf8_lossy(fields.text()).into_owned(),
                exec: misc & sys::PERF_RECORD_MISC_COMM_EXEC != 0,
            },
            sys::PERF_RECORD_FORK | sys::PERF_RECORD_EXIT => {
                let (pid, parent_pid) = (fields.u32()?, fields.u32()?);
                let (tid, parent_tid) = (fields.u32()?, fields.u32()?);
                match kind {
                    sys::PERF_RECORD_FORK => Self::Fork { pid, tid, parent_pid, parent_tid },
                    _ => Self::Exit { pid, tid },
                }
            }
            sys::PERF_RECORD_SWITCH | sys::PERF_RECORD_SWITCH_CPU_WIDE => {
                let preempted = misc & sys::PERF_RECORD_MISC_SWITCH_OUT_PREEMPT != 0;
                match misc & sys::PERF_RECORD_MISC_SWITCH_OUT {
                    0 => Self::SwitchIn,
                    _ => Self::SwitchOut { preempted },
                }
            }
            sys::PERF_RECORD_LOST => Self::Lost(fields.words(2)?.iter().last()?),
            sys::PERF_RECORD_LOST_SAMPLES => Self::Missed(fields.u64()?),
            sys::PERF_RECORD_THROTTLE => Self::Throttled,
            _ => return None,
        })
    }
}

fn sample(mut fields: Fields<'_>) -> Option<Sample<'_>> {
    let (ip, _stamp, depth) = (fields.u64()?, fields.array::<STAMP_LEN>()?, fields.u64()?);
    let chain = fields.words(depth)?;
    let registers = match fields.u64()? as u32 {
        sys::PERF_SAMPLE_REGS_ABI_NONE => None,
        abi => {
            let dump = fields.words(registers::MASK.count_ones().into())?;
            Registers::new(abi == sys::PERF_SAMPLE_REGS_ABI_64, dump.iter())
        }
    };
    let stack = match fields.u64()? {
        0 => &[],
        room => fields.bytes(room)?.get(..fields.u64()? as usize)?,
    };
    let kernel_chain = chain.section(sys::PERF_CONTEXT_KERNEL);
    Some(Sample {
        ip,
        kernel_chain,
        user_chain: chain.section(sys::PERF_CONTEXT_USER),
        registers,
        stack,
    })
}

fn region(mut fields: Fields<'_>, misc: u32) -> Option<Region> {
    let (_pid, _tid) = (fields.u32()?, fields.u32()?);
    let (start, len, offset) = (fields.u64()?, fields.u64()?, fields.u64()?);
    let mut file = Fields(fields.bytes(24)?);
    let identity = if misc & sys::PERF_RECORD_MISC_MMAP_BUILD_ID == 0 {
        let _device = file.u64()?;
        Identity::Inode(file.u64()?)
    } else {
        let [len, ..] = file.array::<4>()?;
        Identity::BuildId(file.bytes(len.into())?.to_vec())
    };
    let (_protection, _flags) = (fields.u32()?, fields.u32()?);
    let path = Region::path(fields.text());
    Some(Region { start, end: start.checked_add(len)?, offset, path, identity })
}

impl Region {
    /// Whether it is the kind of memory in which JIT compilers put their code.
    pub fn is_anonymous(&self) -> bool {
        let name = self.path.as_os_str().as_bytes();
        [&b"[anon"[..], b"[heap]", b"/memfd:", b"/dev/zero"].iter().any(|it| name.starts_with(it))
    }

    /// A mapping's name, spelt the same whether a record or `/proc` gave it.
    pub fn path(name: &[u8]) -> PathBuf {
        match name {
            b"" | b"//anon" => "[anon]".into(),
            _ => OsStr::from_bytes(name.strip_suffix(b" (deleted)").unwrap_or(name)).into(),
        }
    }
}
