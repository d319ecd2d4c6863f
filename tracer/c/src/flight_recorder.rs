//! The program's own flight recorder.

use std::ffi::{CStr, c_char, c_int};
use std::io::{self, ErrorKind};

use tracer::__private::{CheckersPaused, KeepErrno, dump};
use tracer::FlightRecorder;

fn errno_of<T>(result: io::Result<T>) -> c_int {
    let Err(error) = result else { return 0 };
    error.raw_os_error().unwrap_or(match error.kind() {
        ErrorKind::OutOfMemory => libc::ENOMEM,
        ErrorKind::ResourceBusy => libc::EBUSY,
        _ => libc::EINVAL,
    })
}

/// # Safety
/// `markers` is null, or a C string.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ust_flight_recorder_start(markers: *const c_char, bytes: usize) -> c_int {
    ust_cancel::link();
    let (_errno, _paused) = (KeepErrno::new(), CheckersPaused::begin());
    if markers.is_null() {
        return libc::EINVAL;
    }
    // SAFETY: as the caller vouches.
    let builder = FlightRecorder::builder(&unsafe { CStr::from_ptr(markers) }.to_string_lossy());
    errno_of(if bytes == 0 { builder } else { builder.buffer_size(bytes) }.start())
}

/// # Safety
/// `path` is null, or a C string.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ust_dump(path: *const c_char) -> c_int {
    if path.is_null() {
        return libc::EINVAL;
    }
    // SAFETY: as the caller vouches.
    errno_of(dump(unsafe { CStr::from_ptr(path) }.to_bytes()))
}
