//! Each thread's calls that have begun and not ended.
//!
//! `longjmp`, exceptions and coroutines leave calls without running their exit hooks, and a function
//! may be open many times. So an exit is matched to its entry by the stack pointer. Where that
//! fails, the call gets no time rather than another call's.

use std::cell::Cell;
use std::ffi::c_void;
use std::ptr::NonNull;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::compiler_fence;

use ust::__private::{KeepErrno, Mapping};
use ust_hooks::Caller;

/// Deeper calls are not matched.
const DEPTH: usize = 1 << 16;
/// How far arguments that are still on the stack may have moved its pointer since the entry.
const SLACK_BYTES: usize = 512;
/// A register that is further than this above the stack pointer is no frame pointer.
const FRAME_BYTES: usize = 16 << 20;

#[derive(Clone, Copy)]
pub struct Call {
    /// It rises on each thread, and is never 0.
    pub number: u32,
    /// How many open calls it lies within.
    pub depth: usize,
    pub began_ns: u64,
}

#[derive(Clone, Copy)]
struct Frame {
    function: usize,
    /// Of the entry hook.
    caller: Caller,
    number: u32,
    began_ns: u64,
}

/// Zeros are an empty one.
#[repr(C)]
struct Stack {
    /// While a hook is changing it, that hook's stack pointer. Otherwise 0.
    held_at: Cell<usize>,
    len: Cell<usize>,
    frames: [Cell<Frame>; DEPTH],
}

#[repr(C)]
struct Thread {
    calls: Cell<u32>,
    /// The second is for a signal handler that has interrupted a hook.
    stacks: [Stack; 2],
}

/// A key and not a thread-local, whose first use after a `dlopen` may call the program's `malloc`.
pub struct Threads(Option<libc::pthread_key_t>);

impl Threads {
    pub fn new() -> Self {
        extern "C" fn unmap(thread: *mut c_void) {
            if let Some(start) = NonNull::new(thread.cast()) {
                // SAFETY: libc has taken it from the key, so no hook finds it again.
                unsafe { Mapping { start, len: size_of::<Thread>() }.unmap() };
            }
        }
        let mut key = 0;
        // SAFETY: the pointer is to a live local, and this library is never unloaded.
        Self((unsafe { libc::pthread_key_create(&raw mut key, Some(unmap)) } == 0).then_some(key))
    }

    /// Gives `work` one of this thread's stacks. `None` if there is no memory, or none is free.
    #[inline]
    fn with_stack<T>(
        &self,
        caller: &Caller,
        work: impl FnOnce(&Thread, &Stack) -> Option<T>,
    ) -> Option<T> {
        let key = self.0?;
        // SAFETY: the key is valid, and leads to null or to this thread's own `Thread`, for which
        // zeros are valid.
        let thread: &Thread = unsafe {
            NonNull::new(libc::pthread_getspecific(key)).or_else(|| map(key))?.cast().as_ref()
        };
        // A hook that is no deeper than the holder has outlived it: a handler has left by `siglongjmp`.
        let stack = thread.stacks.iter().find(|it| it.held_at.get() <= caller.stack_pointer)?;
        stack.held_at.set(caller.stack_pointer);
        // Both order the changes against this thread's signal handlers.
        compiler_fence(SeqCst);
        let result = work(thread, stack);
        compiler_fence(SeqCst);
        stack.held_at.set(0);
        result
    }

    /// `began_ns` is given the call's depth.
    #[inline]
    pub fn enter(
        &self,
        function: usize,
        caller: &Caller,
        began_ns: impl FnOnce(usize) -> u64,
    ) -> Option<Call> {
        self.with_stack(caller, |thread, stack| {
            let is_live = |frame: &Cell<Frame>| !frame.get().was_left_before(caller);
            let depth = stack.open().iter().rposition(is_live).map_or(0, |last| last + 1);
            let place = stack.frames.get(depth)?;
            let (number, began_ns) = (thread.calls.get().wrapping_add(1).max(1), began_ns(depth));
            thread.calls.set(number);
            place.set(Frame { function, caller: *caller, number, began_ns });
            stack.len.set(depth + 1);
            Some(Call { number, depth, began_ns })
        })
    }

    /// The calls above the one that ends have been left. In a tail call, the function has given up
    /// its frame and jumped to the hook.
    #[inline]
    pub fn exit(&self, function: usize, caller: &Caller, is_tail_call: bool) -> Option<Call> {
        self.with_stack(caller, |_, stack| {
            let (open, here) = (stack.open(), caller.stack_pointer);
            let is_beyond = |top: Frame| top.caller.stack_pointer > here && open.len() == DEPTH;
            if is_beyond(open.last()?.get()) {
                return None;
            }
            let mut nearest: Option<(usize, Frame)> = None;
            for (depth, frame) in open.iter().map(Cell::get).enumerate().rev() {
                let distance = |frame: Frame| frame.caller.stack_pointer.abs_diff(here);
                if frame.function == function
                    && frame.may_end_at(caller, is_tail_call)
                    && nearest.is_none_or(|(_, other)| distance(frame) < distance(other))
                {
                    nearest = Some((depth, frame));
                }
                if nearest.is_some() && frame.caller.stack_pointer >= here {
                    break;
                }
            }
            let (depth, Frame { number, began_ns, .. }) = nearest?;
            stack.len.set(depth);
            Some(Call { number, depth, began_ns })
        })
    }
}

#[cold]
fn map(key: libc::pthread_key_t) -> Option<NonNull<c_void>> {
    let (_errno, memory) = (KeepErrno::new(), Mapping::anonymous(size_of::<Thread>())?);
    memory.advise(libc::MADV_DONTDUMP);
    // SAFETY: the key is valid. If it refuses the memory, nobody else has seen that.
    unsafe {
        if libc::pthread_setspecific(key, memory.start.as_ptr().cast()) != 0 {
            memory.unmap();
            return None;
        }
    }
    Some(memory.start.cast())
}

impl Stack {
    fn open(&self) -> &[Cell<Frame>] {
        &self.frames[..self.len.get().min(DEPTH)]
    }
}

impl Frame {
    /// Whether a new entry from `caller` shows that this call is over. An inlined function shares
    /// the stack pointer of its host, but not its place in the code.
    fn was_left_before(&self, caller: &Caller) -> bool {
        let Caller { stack_pointer, return_address, .. } = self.caller;
        stack_pointer < caller.stack_pointer
            || (stack_pointer, return_address) == (caller.stack_pointer, caller.return_address)
    }

    fn may_end_at(&self, caller: &Caller, is_tail_call: bool) -> bool {
        let (then, now) = (self.caller.stack_pointer, caller.stack_pointer);
        let frame_pointer = caller.frame_pointer;
        // A function that calls `alloca` keeps a frame pointer.
        let has_grown = || {
            now < then
                && self.caller.frame_pointer == frame_pointer
                && frame_pointer.wrapping_sub(then) < FRAME_BYTES
        };
        match is_tail_call {
            true => then < now && now - then < FRAME_BYTES,
            false => then.abs_diff(now) <= SLACK_BYTES || has_grown(),
        }
    }
}
