//! One event of a provider: its marker, and the structures by which its probe finds us.

use std::ffi::c_int;
use std::ptr::{self, NonNull};

use ust::__private::{RuntimeSite, is_recorded_from_launch};
use ust_abi::catalog::{Form, Site};
use ust_abi::lttng::Step;

use crate::payload::{OPERATIONS, Operations};
use crate::tracepoint::Probe;

pub struct Marker {
    pub site: RuntimeSite,
    /// Its tracepoints do not call us.
    pub is_dormant: bool,
}

impl Marker {
    /// A controller cannot reach a tracepoint's state. So in a command that `ustctl` has launched, the
    /// tracepoints that its trace does not want are dormant. Anywhere else all call us, and their gates decide.
    pub fn new(site: &Site) -> Option<Self> {
        let site = RuntimeSite::new(site)?;
        let is_dormant = !site.is_on() && is_recorded_from_launch();
        site.set_dormant(is_dormant);
        Some(Self { site, is_dormant })
    }
}

/// Leaves word for the tools, since the tracer never prints.
pub fn refuse(name: String, level: u8, why: String) {
    let site = Site { name, level, form: Form::Query, format: Some(why), ..Site::default() };
    RuntimeSite::new(&site).inspect(|site| site.set_dormant(true));
}

/// `struct lttng_ust_event_common`.
#[repr(C)]
struct Common {
    size: u32,
    private: usize,
    /// 0 is a recorder.
    kind: c_int,
    recorder: *const Recorder,
    is_enabled: c_int,
    has_filter: c_int,
    run_filter: usize,
}

/// `struct lttng_ust_event_recorder`.
#[repr(C)]
struct Recorder {
    size: u32,
    common: *const Common,
    private: usize,
    buffer: *const Buffer,
}

/// `struct lttng_ust_channel_buffer`.
#[repr(C)]
struct Buffer {
    size: u32,
    channel: *const Channel,
    private: usize,
    operations: &'static Operations,
}

/// `struct lttng_ust_channel_common`.
#[repr(C)]
struct Channel {
    size: u32,
    private: usize,
    /// 0 is a buffer.
    kind: c_int,
    buffer: *const Buffer,
    is_enabled: c_int,
    session: *const Session,
}

/// `struct lttng_ust_session`, of which a probe reads only `is_active`.
#[repr(C)]
struct Session {
    size: u32,
    private: usize,
    is_active: c_int,
}

#[repr(C)]
pub struct Event {
    /// First, since a probe hands its address to [`OPERATIONS`].
    recorder: Recorder,
    common: Common,
    buffer: Buffer,
    channel: Channel,
    probes: [Probe; 2],
    pub marker: Marker,
    pub steps: Box<[Step]>,
}

/// Owns an [`Event`], which points into itself.
pub struct OwnedEvent(NonNull<Event>);

// SAFETY: the event never changes, and belongs to no thread.
unsafe impl Send for OwnedEvent {}

impl OwnedEvent {
    pub fn new(marker: Marker, probe: usize, steps: Vec<Step>) -> Self {
        // Each event has a session of its own, which lies so that `is_active` is the marker's gate.
        // The probe therefore returns at once while the marker is off.
        let gate = marker.site.gate().as_ptr();
        let session = gate.wrapping_byte_sub(std::mem::offset_of!(Session, is_active)).cast();
        let event: *mut Event = Box::into_raw(Box::<Event>::new_uninit()).cast();
        // SAFETY: the block is fresh, and has room for an event.
        unsafe {
            let (recorder, common) = (&raw const (*event).recorder, &raw const (*event).common);
            let (buffer, channel) = (&raw const (*event).buffer, &raw const (*event).channel);
            event.write(Event {
                recorder: Recorder { size: size::<Recorder>(), common, private: 0, buffer },
                common: Common {
                    size: size::<Common>(),
                    private: 0,
                    kind: 0,
                    recorder,
                    is_enabled: 1,
                    has_filter: 0,
                    run_filter: 0,
                },
                buffer: Buffer {
                    size: size::<Buffer>(),
                    channel,
                    private: 0,
                    operations: &OPERATIONS,
                },
                channel: Channel {
                    size: size::<Channel>(),
                    private: 0,
                    kind: 0,
                    buffer,
                    is_enabled: 1,
                    session,
                },
                probes: [
                    Probe { function: probe, data: common.cast() },
                    Probe { function: 0, data: ptr::null() },
                ],
                marker,
                steps: steps.into(),
            });
            Self(NonNull::new_unchecked(event))
        }
    }

    /// What its tracepoints are to call: null if its marker is dormant.
    pub fn probes(&self) -> *const Probe {
        // SAFETY: the event lives as long as this value.
        let event = unsafe { self.0.as_ref() };
        if event.marker.is_dormant { ptr::null() } else { event.probes.as_ptr() }
    }
}

impl Drop for OwnedEvent {
    fn drop(&mut self) {
        // SAFETY: it came from a box. The registry drops it only when no thread is in its probe.
        drop(unsafe { Box::from_raw(self.0.as_ptr()) });
    }
}

pub const fn size<T>() -> u32 {
    size_of::<T>() as u32
}
