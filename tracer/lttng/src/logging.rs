//! `tracef` and `tracelog`, whose tracepoints are in this library. `entries.c` has their entry points.

use std::ffi::{CStr, c_char, c_int, c_uint};
use std::sync::OnceLock;

use ust::__private::{Argument, CheckersPaused, KeepErrno, Scratch};
use ust_abi::catalog::{Field, Kind, Scalar, Site};
use ust_abi::lttng;

use crate::event::Marker;
use crate::tracepoint::Tracepoint;

/// Defines `tracelog`'s tracepoints, and lists them in the order of their log levels.
macro_rules! log_levels {
    ($($level:ident)+) => {
        $(
            #[unsafe(export_name = concat!("lttng_ust_tracepoint_lttng_ust_tracelog___LTTNG_UST_TRACEPOINT_LOGLEVEL_", stringify!($level)))]
            pub static $level: Tracepoint = Tracepoint::unnamed();
        )+
        static LOG_LEVELS: [(&str, &Tracepoint); TRACEF] = [$((stringify!($level), &$level)),+];
    };
}

log_levels!(EMERG ALERT CRIT ERR WARNING NOTICE INFO DEBUG_SYSTEM DEBUG_PROGRAM DEBUG_PROCESS DEBUG_MODULE DEBUG_UNIT DEBUG_FUNCTION DEBUG_LINE DEBUG);

#[unsafe(export_name = "lttng_ust_tracepoint_lttng_ust_tracef___event")]
pub static OF_TRACEF: Tracepoint = Tracepoint::unnamed();

/// The place of `tracef`'s marker, after those of the log levels.
const TRACEF: usize = 15;

static MARKERS: OnceLock<Vec<Option<Marker>>> = OnceLock::new();

pub fn start() {
    let _errno = KeepErrno::new();
    if !ust::__private::start() {
        return;
    }
    let field = |(name, kind): (&str, Kind)| Field::new(name.to_owned(), kind);
    let fields = [
        ("line", Kind::Scalar(Scalar::I32)),
        ("file", Kind::Text),
        ("func", Kind::Text),
        ("msg", Kind::Text),
    ]
    .map(field);
    let logs = LOG_LEVELS.iter().map(|&(level, tracepoint)| {
        (
            format!("lttng_ust_tracelog/LTTNG_UST_TRACEPOINT_LOGLEVEL_{level}"),
            &fields[..],
            tracepoint,
        )
    });
    let all = logs.chain([("lttng_ust_tracef/event".to_owned(), &fields[3..], &OF_TRACEF)]);
    let markers = all.zip(0..).map(|((name, fields, tracepoint), log_level)| {
        let site = Site {
            name,
            level: lttng::level(log_level),
            fields: fields.to_vec(),
            ..Site::default()
        };
        Marker::new(&site).inspect(|marker| tracepoint.set_state(!marker.is_dormant))
    });
    MARKERS.get_or_init(|| markers.collect());
}

/// The front of `struct message`. The rest is C's.
#[repr(C)]
struct Message {
    file: *const c_char,
    line: c_int,
    function: *const c_char,
    format: *const c_char,
    ip: usize,
}

unsafe extern "C" {
    fn ust_lttng_format(out: *mut u8, room: usize, message: *mut Message) -> c_int;
}

/// # Safety
/// The message's format suits its arguments, and its texts are C strings or null.
#[unsafe(no_mangle)]
unsafe extern "C" fn ust_lttng_log(marker: c_uint, message: *mut Message) {
    let site = MARKERS.get().and_then(|markers| markers.get(marker as usize)?.as_ref());
    let Some(Marker { site, .. }) = site.filter(|marker| marker.site.is_on()) else { return };
    let (_errno, _paused) = (KeepErrno::new(), CheckersPaused::begin());
    let Some(mut buffer) = Scratch::take() else { return site.count_as_dropped() };
    // SAFETY: as the caller vouches. The call writes no more than it is told to.
    let (len, message) =
        unsafe { (ust_lttng_format(buffer.as_mut_ptr(), buffer.len(), message), &*message) };
    let Ok(len) = usize::try_from(len) else { return site.count_as_dropped() };
    let text = |text: *const c_char| {
        // SAFETY: as the caller vouches.
        unsafe { text.as_ref().map_or(c"(null)", |_| CStr::from_ptr(text)) }.to_bytes()
    };
    let arguments = [
        Argument::scalar(i64::from(message.line) as u64),
        Argument::text(text(message.file)),
        Argument::text(text(message.function)),
        Argument::text(&buffer[..len.min(buffer.len() - 1)]),
    ];
    site.mark(message.ip, if marker as usize == TRACEF { &arguments[3..] } else { &arguments });
}
