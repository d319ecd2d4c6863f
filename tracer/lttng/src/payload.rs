//! Gathers an event's fields, which its probe hands over one call at a time, and records them.
//!
//! A probe calls `reserve`, then one of the three writes for each of the event's steps, then `commit`.
//! What it passes may be gone when a call returns, so strings and lists are copied.

use std::ffi::{c_char, c_int};
use std::mem::MaybeUninit;
use std::{ptr, slice};

use ust::__private::{Argument, CheckersPaused, Scratch};
use ust_abi::limits;
use ust_abi::lttng::Step;

use crate::event::{Event, size};

/// Enough for the tracer to see that a value is too long. A [`Scratch`] holds as much.
const MOST_BYTES: usize = limits::FIELD_BYTES + 1;

/// `struct lttng_ust_channel_buffer_ops`.
#[repr(C)]
pub struct Operations {
    size: u32,
    private: usize,
    reserve: extern "C" fn(&mut Context) -> c_int,
    commit: unsafe extern "C" fn(&mut Context),
    write: unsafe extern "C" fn(&mut Context, *const u8, usize, usize),
    write_string: unsafe extern "C" fn(&mut Context, *const c_char, usize),
    write_padded_string: unsafe extern "C" fn(&mut Context, *const c_char, usize),
}

pub static OPERATIONS: Operations = Operations {
    size: size::<Operations>(),
    private: 0,
    reserve,
    commit,
    write,
    write_string,
    write_padded_string,
};

/// `struct lttng_ust_ring_buffer_ctx`, on the probe's stack.
#[repr(C)]
struct Context {
    size: u32,
    event: &'static Event,
    data_size: usize,
    largest_alignment: c_int,
    caller: &'static ProbeContext,
    /// Ours to use.
    payload: *mut Payload,
}

/// `struct lttng_ust_probe_ctx`.
#[repr(C)]
struct ProbeContext {
    size: u32,
    ip: usize,
}

/// It lies at the front of its first buffer, and the rest of that holds strings and lists.
struct Payload {
    steps: slice::Iter<'static, Step>,
    /// What is left of the latest buffer.
    room: *mut [u8],
    is_whole: bool,
    argument_count: usize,
    buffer_count: usize,
    /// Each field takes at most one, beside the first.
    buffers: [MaybeUninit<Scratch>; limits::FIELDS + 1],
    arguments: [MaybeUninit<Argument<'static>>; limits::FIELDS],
}

extern "C" fn reserve(context: &mut Context) -> c_int {
    let Some(mut buffer) = Scratch::take() else {
        context.event.marker.site.count_as_dropped();
        return -libc::ENOMEM;
    };
    let (front, room) = buffer.split_at_mut(size_of::<Payload>());
    let (payload, room) = (front.as_mut_ptr().cast::<Payload>(), ptr::from_mut(room));
    // SAFETY: the buffer is aligned to a page, does not move with its owner, and is ours until `commit`.
    // The two arrays need no value.
    unsafe {
        (&raw mut (*payload).steps).write(context.event.steps.iter());
        ((*payload).room, (*payload).is_whole) = (room, true);
        ((*payload).argument_count, (*payload).buffer_count) = (0, 1);
        (*payload).buffers[0].write(buffer);
    }
    context.payload = payload;
    0
}

impl Payload {
    #[inline(always)]
    fn push(&mut self, argument: Argument<'static>) {
        if let Some(place) = self.arguments.get_mut(self.argument_count) {
            place.write(argument);
            self.argument_count += 1;
        }
    }

    /// Copies as much as a field can hold. The copy lasts until `commit`.
    ///
    /// # Safety
    /// There are `len` bytes at `source`.
    unsafe fn keep(&mut self, source: *const u8, len: usize) -> &'static mut [u8] {
        let len = len.min(MOST_BYTES);
        if len > self.room.len() {
            let Some((place, buffer)) =
                self.buffers.get_mut(self.buffer_count).zip(Scratch::take())
            else {
                self.is_whole = false;
                return &mut [];
            };
            self.room = ptr::from_mut(&mut **place.write(buffer));
            self.buffer_count += 1;
        }
        // A sanitizer does not see how threads take turns with the buffers.
        let _paused = CheckersPaused::begin();
        // SAFETY: the room is part of a buffer that is ours, and nothing else points into it. An empty
        // sequence may have no address, and then nothing is read.
        unsafe {
            let (copy, room) = (*self.room).split_at_mut(len);
            self.room = room;
            ptr::copy_nonoverlapping(source, copy.as_mut_ptr(), len);
            copy
        }
    }
}

/// # Safety
/// `reserve` has succeeded with this context, and there are `len` bytes at `source`.
unsafe extern "C" fn write(
    context: &mut Context,
    source: *const u8,
    len: usize,
    _alignment: usize,
) {
    // SAFETY: as the caller vouches.
    unsafe {
        let payload = &mut *context.payload;
        match payload.steps.next() {
            Some(&Step::Number { is_signed, is_swapped }) => {
                payload.push(Argument::scalar(number(source, len, is_signed, is_swapped)));
            }
            Some(&Step::List { width, is_swapped }) => {
                write_list(payload, source, len, width, is_swapped)
            }
            Some(Step::Length) => {}
            Some(Step::Text) | None => payload.is_whole = false,
        }
    }
}

/// # Safety
/// There are `len` bytes at `source`.
#[inline(always)]
unsafe fn number(source: *const u8, len: usize, is_signed: bool, is_swapped: bool) -> u64 {
    // SAFETY: as the caller vouches.
    let (bits, unused): (u64, u32) = unsafe {
        match len {
            8 => (source.cast::<u64>().read_unaligned(), 0),
            4 => (source.cast::<u32>().read_unaligned().into(), 32),
            2 => (source.cast::<u16>().read_unaligned().into(), 48),
            _ => (source.read().into(), 56),
        }
    };
    let at_top = if is_swapped { bits.swap_bytes() } else { bits << unused };
    if is_signed { (at_top as i64 >> unused) as u64 } else { at_top >> unused }
}

/// # Safety
/// There are `len` bytes at `source`.
#[inline(never)]
unsafe fn write_list(
    payload: &mut Payload,
    source: *const u8,
    len: usize,
    width: usize,
    is_swapped: bool,
) {
    // SAFETY: as the caller vouches.
    let copy = unsafe { payload.keep(source, len) };
    if is_swapped {
        copy.chunks_exact_mut(width).for_each(<[u8]>::reverse);
    }
    payload.push(Argument::list(copy, width));
}

/// # Safety
/// As for [`write_padded_string`]. `len` counts the NUL.
unsafe extern "C" fn write_string(context: &mut Context, source: *const c_char, len: usize) {
    // SAFETY: as the caller vouches.
    unsafe { write_padded_string(context, source, len.saturating_sub(1)) }
}

/// # Safety
/// `reserve` has succeeded with this context. The bytes at `source` reach a NUL, or `len`.
unsafe extern "C" fn write_padded_string(context: &mut Context, source: *const c_char, len: usize) {
    // SAFETY: as the caller vouches.
    unsafe {
        let payload = &mut *context.payload;
        payload.is_whole &= payload.steps.next() == Some(&Step::Text);
        let len = if len == 0 { 0 } else { libc::strnlen(source, len.min(MOST_BYTES)) };
        let copy = payload.keep(source.cast(), len);
        payload.push(Argument::text(copy));
    }
}

/// # Safety
/// `reserve` has succeeded with this context, which is not used again.
unsafe extern "C" fn commit(context: &mut Context) {
    let (site, payload) = (&context.event.marker.site, context.payload);
    // SAFETY: the counts say how much of each array has a value. The buffer that holds the payload goes
    // last, and nothing refers to it by then.
    unsafe {
        if (*payload).is_whole && (*payload).steps.len() == 0 {
            let _paused = CheckersPaused::begin();
            let arguments = (&raw const (*payload).arguments).cast();
            site.mark(
                context.caller.ip,
                slice::from_raw_parts(arguments, (*payload).argument_count),
            );
        } else {
            site.count_as_dropped();
        }
        for index in (0..(*payload).buffer_count).rev() {
            drop((&raw const (*payload).buffers).cast::<Scratch>().add(index).read());
        }
    }
}
