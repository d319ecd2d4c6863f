//! One open perf event.

use std::fs::File;
use std::io::{self, Read};
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, FromRawFd};

use nix::sys::resource::{Resource, getrlimit, setrlimit};
use perf_event_open_sys::bindings::{self as sys, perf_event_attr};
use perf_event_open_sys::{ioctls, perf_event_open};

use super::{Wakeups, record, registers};
use crate::event::Sampling;

/// What an event reports. Each has rings of its own, so that a flood of samples cannot push out
/// the mappings that explain them, and so that a count of lost records says what was lost.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Subject {
    /// Forks, exits, names and executable mappings.
    Tasks,
    /// The same without the mappings.
    Names,
    Samples {
        sampling: Sampling,
        kernel: bool,
    },
    /// Samples of page faults, beside the others.
    Faults,
    Switches,
    Wakeups(Wakeups),
}

/// Whom an event watches.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Scope {
    /// A thread, and all that it starts from now on.
    Thread(u32),
    /// The programs that the calling thread starts, from their `exec` on.
    Launched,
    Everyone,
    /// Nobody. The event only owns a ring, so that the ring outlives the threads that write. Its
    /// reader is woken each time this many bytes have been written.
    RingOwner {
        watermark: u32,
    },
}

#[derive(Clone, Copy, Debug)]
pub struct Request {
    pub subject: Subject,
    pub scope: Scope,
    pub cpu: u32,
}

impl Request {
    fn attributes(self) -> perf_event_attr {
        let mut attr = perf_event_attr {
            size: size_of::<perf_event_attr>() as u32,
            type_: sys::PERF_TYPE_SOFTWARE,
            config: sys::PERF_COUNT_SW_DUMMY.into(),
            sample_type: record::STAMP,
            read_format: u64::from(
                sys::PERF_FORMAT_TOTAL_TIME_ENABLED
                    | sys::PERF_FORMAT_TOTAL_TIME_RUNNING
                    | sys::PERF_FORMAT_LOST,
            ),
            clockid: libc::CLOCK_MONOTONIC,
            ..Default::default()
        };
        attr.set_use_clockid(1);
        attr.set_sample_id_all(1);
        attr.set_exclude_hv(1);
        attr.set_exclude_kernel(1);
        match self.scope {
            Scope::Thread(_) => attr.set_inherit(1),
            Scope::Launched => {
                attr.set_inherit(1);
                attr.set_disabled(1);
                attr.set_enable_on_exec(1);
            }
            Scope::Everyone => attr.set_exclude_idle(1),
            Scope::RingOwner { watermark } => {
                attr.set_disabled(1);
                attr.set_watermark(1);
                attr.__bindgen_anon_2.wakeup_watermark = watermark;
                return attr;
            }
        }
        match self.subject {
            Subject::Tasks => {
                attr.set_task(1);
                attr.set_comm(1);
                attr.set_comm_exec(1);
                attr.set_mmap(1);
                attr.set_mmap2(1);
                attr.set_build_id(1);
            }
            Subject::Names => {
                attr.set_task(1);
                attr.set_comm(1);
            }
            Subject::Switches => attr.set_context_switch(1),
            Subject::Samples { sampling, kernel } => ask_for_samples(&mut attr, sampling, kernel),
            Subject::Faults => ask_for_samples(&mut attr, Sampling::FAULTS, false),
            Subject::Wakeups(wakeups) => {
                (attr.type_, attr.config) = (sys::PERF_TYPE_TRACEPOINT, wakeups.id);
                attr.__bindgen_anon_1.sample_period = 1;
                attr.sample_type = record::TRACEPOINT;
                attr.set_exclude_kernel(0);
            }
        }
        attr
    }
}

fn ask_for_samples(attr: &mut perf_event_attr, sampling: Sampling, kernel: bool) {
    (attr.type_, attr.config) = sampling.event().code();
    attr.__bindgen_anon_1.sample_period = sampling.period();
    attr.sample_type = record::SAMPLE;
    attr.sample_regs_user = registers::MASK;
    attr.sample_stack_user = sampling.stack_copy();
    attr.set_exclude_kernel((!kernel).into());
    attr.set_exclude_callchain_kernel((!kernel).into());
}

/// An event's totals, with those of the threads that inherited it.
#[derive(Clone, Copy, Debug, Default)]
pub struct Reading {
    pub enabled_ns: u64,
    pub running_ns: u64,
    /// Records that found the ring full. Zero before Linux 6.0.
    pub lost: u64,
}

#[derive(Debug)]
pub struct Counter(File);

impl Counter {
    pub fn open(request: Request) -> io::Result<Self> {
        let pid = match request.scope {
            Scope::Thread(tid) => tid as i32,
            Scope::Launched => 0,
            Scope::Everyone => -1,
            Scope::RingOwner { .. } => std::process::id() as i32,
        };
        let mut attr = request.attributes();
        loop {
            let flags = sys::PERF_FLAG_FD_CLOEXEC.into();
            // SAFETY: `attr` is initialised, and states its own size.
            let fd = unsafe { perf_event_open(&mut attr, pid, request.cpu as i32, -1, flags) };
            if fd >= 0 {
                // SAFETY: the descriptor is new, so nothing else owns it.
                return Ok(Self(unsafe { File::from_raw_fd(fd) }));
            }
            let error = io::Error::last_os_error();
            match error.raw_os_error() {
                Some(libc::EINVAL) if forgo_newest_feature(&mut attr) => {}
                Some(libc::EMFILE) if raise_descriptor_limit() => {}
                _ => return Err(error),
            }
        }
    }

    /// Sends this event's records to the ring of `owner`.
    pub fn write_to(&self, owner: BorrowedFd<'_>) -> io::Result<()> {
        // SAFETY: both descriptors are open, and the request takes no pointer.
        let status = unsafe { ioctls::SET_OUTPUT(self.0.as_raw_fd(), owner.as_raw_fd()) };
        if status == 0 { Ok(()) } else { Err(io::Error::last_os_error()) }
    }

    /// Stops the event, in the threads that inherited it too.
    pub fn disable(&self) {
        // SAFETY: the descriptor is open, and the request takes no pointer.
        unsafe { ioctls::DISABLE(self.0.as_raw_fd(), 0) };
    }

    pub fn read(&self) -> Reading {
        let mut words = [[0; 8]; 4];
        // An event that cannot be read has counted nothing.
        _ = (&self.0).read(words.as_flattened_mut());
        let [_count, enabled_ns, running_ns, lost] = words.map(u64::from_ne_bytes);
        Reading { enabled_ns, running_ns, lost }
    }
}

impl AsFd for Counter {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }
}

/// Lost counts came with Linux 6.0, and build ids with 5.12.
fn forgo_newest_feature(attr: &mut perf_event_attr) -> bool {
    let lost = u64::from(sys::PERF_FORMAT_LOST);
    if attr.read_format & lost != 0 {
        attr.read_format &= !lost;
    } else if attr.build_id() != 0 {
        attr.set_build_id(0);
    } else {
        return false;
    }
    true
}

/// Done only at need, because a command that we launch inherits the limit.
fn raise_descriptor_limit() -> bool {
    getrlimit(Resource::RLIMIT_NOFILE).is_ok_and(|(soft, hard)| {
        soft < hard && setrlimit(Resource::RLIMIT_NOFILE, hard, hard).is_ok()
    })
}
