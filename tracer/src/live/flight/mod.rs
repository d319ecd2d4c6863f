//! The program's own flight recorder: a trace that it adds to its segment, as a controller would.

mod copy;
mod dump;
mod dump_file;

use std::io::{self, ErrorKind};
use std::time::Duration;

use ust_abi::limits;
use ust_abi::memory::Headroom;
use ust_abi::segment::Base;
use ust_abi::spec::{FLIGHT_RECORDER_NAME, Flag, Mode, Rule, Settings, Shape, Spec, State};

pub use self::copy::release;
pub use self::dump::dump;
use super::checkers::CheckersPaused;
use super::os::{self, Descriptor, KeepErrno};
use super::{environment, life, process, record, table};

/// A controller holds its lock for a second at most, unless it is stopped.
const LOCK_PATIENCE_MS: u32 = 3000;

pub fn start(rules: Vec<Rule>, ring_bytes: u64) -> io::Result<()> {
    let (_errno, _paused) = (KeepErrno::new(), CheckersPaused::begin());
    if !life::start() && os::switch(c"UST_DISABLE") {
        return Ok(());
    }
    let no_segment = || {
        let why = "the tracer could not set up its memory; is `ulimit -f` or `ulimit -n` very low?";
        io::Error::new(ErrorKind::OutOfMemory, why)
    };
    table::change_traces(|base| {
        let _turn = Turn::take()?;
        let (slot, mut spec) = match own_trace(base) {
            Some((slot, _)) => (slot, base.spec(slot).ok_or_else(no_segment)?),
            None => new_trace(base, ring_bytes)?,
        };
        spec.settings.set_state(State::Running);
        rules.into_iter().for_each(|rule| spec.push_rule(rule));
        base.publish_spec(slot, Some(&spec))
            .map_err(|_| io::Error::new(ErrorKind::InvalidInput, "the patterns are too long"))?;
        // Now, so that a failure can be reported, and a dump need not ask for memory.
        let view = record::open(&base.slots[slot], spec.settings.first_lane);
        let Some(view) = view else {
            // Removing a spec cannot fail.
            _ = base.publish_spec(slot, None);
            return Err(no_room());
        };
        copy::reserve_memory(&view.area);
        Ok(())
    })
    .ok_or_else(no_segment)?
}

/// The slot and the settings of the recorder, if it has been started.
fn own_trace(base: &Base) -> Option<(usize, Settings)> {
    let mut traces = (0..limits::TRACES).filter_map(|slot| Some((slot, base.settings(slot)?)));
    traces.find(|(_, settings)| settings.has(Flag::Own))
}

fn new_trace(base: &Base, ring_bytes: u64) -> io::Result<(usize, Spec)> {
    let busy = |why: &str| io::Error::new(ErrorKind::ResourceBusy, why);
    let specs = Vec::from_iter((0..limits::TRACES).map(|slot| base.spec(slot)));
    if specs.iter().flatten().any(|spec| spec.name == FLIGHT_RECORDER_NAME) {
        return Err(busy("ustctl has given this process a trace with the recorder's name"));
    }
    let slot = specs.iter().position(Option::is_none);
    let slot = slot.ok_or_else(|| busy("this process has as many traces as it can have"))?;

    let mut settings = environment::settings_from_now();
    settings.set_mode(Mode::Overwrite);
    settings.set(Flag::Own);
    settings.lanes[0] = Shape::of_ring(ring_bytes);
    let headroom = Headroom::of("/proc/thread-self".as_ref());
    process::exclusively(|segment| {
        // A controller that was killed may have left gates that lead to the slot's last trace.
        (0..segment.sites()).for_each(|site| base.close_gate(site, slot));
        segment.allot(&mut settings, headroom)
    })
    .flatten()
    .ok_or_else(no_room)?;
    base.slots[slot].reset(os::wall_clock_s());
    Ok((slot, Spec { settings, name: FLIGHT_RECORDER_NAME.to_owned(), ..Spec::default() }))
}

fn no_room() -> io::Error {
    io::Error::new(ErrorKind::OutOfMemory, "there is no room for the rings; try a smaller size")
}

/// The lock that controllers hold while they change a spec. A program that has closed the segment's
/// descriptor cannot take it, and is out of most controllers' reach too.
struct Turn(Option<Descriptor>);

impl Turn {
    fn take() -> io::Result<Self> {
        let file = process::exclusively(|segment| segment.descriptor()).flatten();
        for _ in 0..LOCK_PATIENCE_MS {
            match file.map(|file| file.flock(libc::LOCK_EX | libc::LOCK_NB)) {
                Some(Err(libc::EWOULDBLOCK)) => os::sleep(Duration::from_millis(1)),
                _ => return Ok(Self(file)),
            }
        }
        let why = "ustctl is changing this process's traces, and may be stopped";
        Err(io::Error::new(ErrorKind::ResourceBusy, why))
    }
}

impl Drop for Turn {
    fn drop(&mut self) {
        // It fails only if the lock was never had.
        _ = self.0.map(|file| file.flock(libc::LOCK_UN));
    }
}
