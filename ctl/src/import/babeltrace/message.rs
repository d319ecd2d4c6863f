//! What `libbabeltrace2` tells of a trace. Each object is borrowed from a message that is alive.

use std::ffi::{CStr, c_int};
use std::ops::Range;

use super::field::Field;
use super::library::{Library, OK, Object, text};

/// Times are nanoseconds from the clock's origin, which for LTTng is the Unix epoch.
pub enum Message<'a> {
    StreamBegins(Trace<'a>),
    Event(Event<'a>),
    LostEvents { trace: Trace<'a>, count: Option<u64>, during: Option<Range<i64>> },
    LostPackets { trace: Trace<'a>, count: Option<u64> },
}

impl<'a> Message<'a> {
    /// `None` for the kinds that say nothing that we keep.
    ///
    /// # Safety
    /// `message` lives for `'a`.
    pub(super) unsafe fn new(library: &'a Library, message: Object) -> Option<Self> {
        const STREAM_BEGINNING: c_int = 1 << 0;
        const EVENT: c_int = 1 << 2;
        const DISCARDED_EVENTS: c_int = 1 << 5;
        const DISCARDED_PACKETS: c_int = 1 << 6;
        // SAFETY: each function is for the message's type, and a clock is read only where there is one.
        unsafe {
            let trace =
                |stream| Trace { library, object: (library.stream_borrow_trace_const)(stream) };
            let count = |get: unsafe extern "C" fn(Object, *mut u64) -> c_int| {
                let mut count = 0;
                (get(message, &mut count) != 0).then_some(count)
            };
            let time = |borrow: unsafe extern "C" fn(Object) -> Object| {
                let mut ns = 0;
                let status = (library.clock_snapshot_get_ns_from_origin)(borrow(message), &mut ns);
                (status == OK).then_some(ns).or_else(|| {
                    library.take_error();
                    None
                })
            };
            Some(match (library.message_get_type)(message) {
                STREAM_BEGINNING => Self::StreamBegins(trace((library
                    .message_stream_beginning_borrow_stream_const)(
                    message
                ))),
                EVENT => {
                    let object = (library.message_event_borrow_event_const)(message);
                    let clock = (library
                        .message_event_borrow_stream_class_default_clock_class_const)(
                        message
                    );
                    let ns = (!clock.is_null())
                        .then(|| time(library.message_event_borrow_default_clock_snapshot_const));
                    let trace = trace((library.event_borrow_stream_const)(object));
                    Self::Event(Event { library, object, trace, ns: ns.flatten() })
                }
                DISCARDED_EVENTS => {
                    let stream = (library.message_discarded_events_borrow_stream_const)(message);
                    let class = (library.stream_borrow_class_const)(stream);
                    let has_times =
                        (library.stream_class_discarded_events_have_default_clock_snapshots)(class)
                            != 0;
                    let during = || {
                        let begin = time(library.message_discarded_events_borrow_beginning_default_clock_snapshot_const)?;
                        Some(begin..time(library.message_discarded_events_borrow_end_default_clock_snapshot_const)?)
                    };
                    let (count, during) = (
                        count(library.message_discarded_events_get_count),
                        has_times.then(during).flatten(),
                    );
                    Self::LostEvents { trace: trace(stream), count, during }
                }
                DISCARDED_PACKETS => Self::LostPackets {
                    trace: trace((library.message_discarded_packets_borrow_stream_const)(message)),
                    count: count(library.message_discarded_packets_get_count),
                },
                _ => return None,
            })
        }
    }
}

#[derive(Clone, Copy)]
pub struct Trace<'a> {
    library: &'a Library,
    object: Object,
}

impl Trace<'_> {
    /// No other trace of the graph has it.
    pub fn id(self) -> usize {
        self.object.addr()
    }

    /// An entry of the `env` in its metadata.
    pub fn environment(self, name: &CStr) -> Option<String> {
        const STRING: c_int = 1 << 6;
        let library = self.library;
        // SAFETY: the trace is alive, and an entry is a string or a signed integer.
        unsafe {
            let value = (library.trace_borrow_environment_entry_value_by_name_const)(
                self.object,
                name.as_ptr(),
            );
            (!value.is_null()).then(|| match (library.value_get_type)(value) {
                STRING => {
                    String::from_utf8_lossy(text((library.value_string_get)(value))).into_owned()
                }
                _ => (library.value_integer_signed_get)(value).to_string(),
            })
        }
    }
}

pub struct Event<'a> {
    library: &'a Library,
    object: Object,
    pub trace: Trace<'a>,
    pub ns: Option<i64>,
}

impl<'a> Event<'a> {
    fn class(&self) -> Object {
        // SAFETY: the event is alive.
        unsafe { (self.library.event_borrow_class_const)(self.object) }
    }

    /// No other class of the graph has it.
    pub fn class_id(&self) -> usize {
        self.class().addr()
    }

    pub fn name(&self) -> String {
        // SAFETY: the class is alive.
        String::from_utf8_lossy(unsafe { text((self.library.event_class_get_name)(self.class())) })
            .into_owned()
    }

    /// On LTTng's scale.
    pub fn log_level(&self) -> Option<u32> {
        let mut level = 0;
        // SAFETY: the class is alive.
        let is_given =
            unsafe { (self.library.event_class_get_log_level)(self.class(), &mut level) } != 0;
        is_given.then_some(level as u32)
    }

    fn field(&self, borrow: unsafe extern "C" fn(Object) -> Object) -> Option<Field<'a>> {
        // SAFETY: each caller passes a function that borrows one of the event's fields, or gives null.
        unsafe { Field::new(self.library, borrow(self.object)) }
    }

    pub fn payload(&self) -> Option<Field<'a>> {
        self.field(self.library.event_borrow_payload_field_const)
    }

    /// That of its stream's events, then that of its class's.
    pub fn contexts(&self) -> impl Iterator<Item = Field<'a>> + use<'a> {
        let library = self.library;
        let borrows = [
            library.event_borrow_common_context_field_const,
            library.event_borrow_specific_context_field_const,
        ];
        borrows.map(|borrow| self.field(borrow)).into_iter().flatten()
    }

    pub fn packet_context(&self) -> Option<Field<'a>> {
        let library = self.library;
        // SAFETY: the event is alive, and has a packet if its stream has any.
        unsafe {
            let class = (library.stream_borrow_class_const)((library.event_borrow_stream_const)(
                self.object,
            ));
            let packet = ((library.stream_class_supports_packets)(class) != 0)
                .then(|| (library.event_borrow_packet_const)(self.object))?;
            Field::new(library, (library.packet_borrow_context_field_const)(packet))
        }
    }
}
