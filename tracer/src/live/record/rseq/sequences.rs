//! Restartable sequences on x86-64.
//!
//! The kernel aborts a sequence if its thread is preempted, moved or signalled before the last
//! instruction. Each sequence here writes only beyond the head until that instruction, which
//! stores the head and the event count together. So no record is ever half-reserved.
//!
//! The thread's `struct rseq` is glibc's. The tracer writes only its `rseq_cs`, and clears that
//! afterwards, since this code may be unloaded.

use std::arch::asm;
use std::arch::x86_64::__m128i;
use std::mem::offset_of;
use std::ops::Range;

use ust_abi::limits;
use ust_abi::record::{HEAD_WORDS, Header, Role};
use ust_abi::ring::{Cursors, Ring};

use super::registration::{TID_AT, offset};
use crate::argument::Argument;
use crate::live::record::lanes::Lane;
use crate::live::record::layout::Record;

macro_rules! lines {
    ($($instruction:expr),+ $(,)?) => { concat!($($instruction, "\n",)+) };
}

/// Wraps the instructions of a sequence. They leave it by `jmp 6f`, or by committing.
macro_rules! sequence {
    ($($instruction:expr),+ $(,)?) => {
        concat!(
            ".pushsection __rseq_cs, \"aw\"\n",
            ".balign 32\n",
            "3: .long 0, 0\n",
            ".quad 4f, 5f - 4f, 6f\n",
            ".popsection\n",
            "lea rax, [rip + 3b]\n",
            "mov fs:[{rseq} + 8], rax\n",
            "4:\n",
            lines!($($instruction),+),
            "5: mov qword ptr fs:[{rseq} + 8], 0\n",
            // An unwinder in a signal handler must find the abort label within the function.
            "jmp 7f\n",
            // The kernel wants glibc's signature before that label. This makes it a `ud1`.
            ".byte 0x0F, 0xB9, 0x3D\n",
            ".long 0x53053053\n",
            "6: mov qword ptr fs:[{rseq} + 8], 0\n",
            "jmp {aborted}\n",
            "7:\n",
        )
    };
}

/// Copies the arguments from `r8` up to `$end` to `rdx`. It changes those two, and `rax`, `rcx`,
/// `rsi`, `rdi` and `xmm15`.
macro_rules! copy_arguments {
    ($end:literal) => {
        lines!(
            concat!("21: cmp r8, ", $end), // An argument.
            "je 29f",
            "mov rcx, [r8]",
            "mov rsi, [r8 + 8]",
            "add r8, 16",
            "mov [rdx], rcx",
            "add rdx, 8",
            "test rsi, rsi",
            "jz 21b",
            "mov ecx, ecx", // Its tail.
            "mov rdi, rdx",
            "lea rax, [rcx + 7]",
            "and rax, -8",
            "add rdx, rax",
            "cmp ecx, 16",
            "jb 24f",
            "cmp ecx, 512",
            "jb 22f",
            "rep movsb",
            "jmp 21b",
            "22: movups xmm15, [rsi]", // From 16 bytes: the first block, then from the end.
            "movups [rdi], xmm15",
            "23: movups xmm15, [rsi + rcx - 16]",
            "movups [rdi + rcx - 16], xmm15",
            "sub ecx, 16",
            "cmp ecx, 16",
            "ja 23b",
            "jmp 21b",
            "24: cmp ecx, 8",
            "jb 25f",
            "mov rax, [rsi]", // From 8 bytes: two words that overlap.
            "mov [rdi], rax",
            "mov rax, [rsi + rcx - 8]",
            "mov [rdi + rcx - 8], rax",
            "jmp 21b",
            "25: sub ecx, 1",
            "jb 21b",
            "mov al, [rsi + rcx]",
            "mov [rdi + rcx], al",
            "jmp 25b",
            "29:",
        )
    };
}

/// Leaves unless this CPU's ring has `$bytes` of room in its sub-buffer, on pages that are ready. Gives its cursors in `r10`
/// and the place of its head in `r11`, and changes `rax` and `rdx`.
macro_rules! find_room {
    ($bytes:literal) => {
        lines!(
            "mov r10d, fs:[{rseq} + 4]",
            "cmp r10d, [{lane} + {cpus}]",
            "jae 6f",
            "mov r11d, [{lane} + {ring_bytes}]",
            "imul r11, r10",
            "shl r10, {cursors_shift}",
            "add r10, [{lane} + {cursors}]",
            "mov eax, [r10]",
            "mov edx, [{lane} + {ring_mask}]",
            "and edx, eax",
            "neg eax",
            "and eax, [{lane} + {subbuf_mask}]",
            "and eax, [r10 + {pages_mask}]",
            concat!("cmp rax, ", $bytes),
            "jb 6f",
            "add r11, [{lane} + {rings}]",
            "add r11, rdx",
        )
    };
}

/// A sequence that uses `find_room`, with the operands of that.
macro_rules! direct_asm {
    ($lane:ident, $cpus:expr, $template:expr, $($operands:tt)*) => {
        asm!(
            $template,
            lane = in(reg) $lane,
            rseq = in(reg) match $lane.rseq_offset() {
                Some(offset) => offset,
                None => return false,
            },
            tid = const TID_AT,
            cursors_shift = const size_of::<Cursors>().ilog2(),
            cpus = const $cpus,
            cursors = const offset_of!(Lane, cursors),
            rings = const offset_of!(Lane, rings),
            ring_bytes = const offset_of!(Lane, ring_bytes),
            ring_mask = const offset_of!(Lane, ring_mask),
            subbuf_mask = const offset_of!(Lane, subbuf_mask),
            pages_mask = const offset_of!(Cursors, writer.pages_mask),
            aborted = label { return false },
            $($operands)*
            out("rax") _, out("rdx") _, out("r10") _, out("r11") _, out("xmm15") _,
            options(nostack),
        )
    };
}

const fn cpus_at(is_orphan: bool) -> usize {
    if is_orphan { offset_of!(Lane, cpus_for_orphans) } else { offset_of!(Lane, cpus) }
}

#[inline(always)]
fn pair(low: u64, high: u64) -> __m128i {
    // SAFETY: the two have one size, and any bits are valid.
    unsafe { std::mem::transmute([low, high]) }
}

/// Writes a record of the first `N` words, if this CPU's ring has room in its sub-buffer. The clock
/// is read before the stores, since `rdtsc` is slower after them. An orphan is an instant whose
/// parent has not been looked for.
///
/// ```text
/// cpu = rseq.cpu_id;             leave unless the lane has a ring for it
/// head = cursors[cpu].head;      leave unless the record fits before the boundary
/// ring[cpu][head..] = header, rdtsc, words
/// cursors[cpu].(head, count) += (size, 1)
/// ```
#[inline(always)]
pub fn write_words<const N: usize, const IS_ORPHAN: bool>(
    lane: &Lane,
    header: Header,
    words: [u64; 5],
) -> bool {
    let header = header | Header::of_words(HEAD_WORDS + N);

    macro_rules! write {
        ($($name:ident $at:literal)*) => {
            // SAFETY: the lane describes rings that stay mapped. The CPU is below their count, the
            // mask keeps the record's start in the ring, and it ends within its sub-buffer.
            unsafe {
                direct_asm!(
                    lane,
                    cpus_at(IS_ORPHAN),
                    sequence!(
                        find_room!("{bytes}"),
                        "movdqa xmm15, [r10]",
                        "paddq xmm15, {step}",
                        "rdtsc",
                        "mov [r11 + 8], eax",
                        "mov [r11 + 12], edx",
                        "mov eax, fs:[{tid}]",
                        "or rax, {header}",
                        "mov [r11], rax",
                        $(concat!("mov [r11 + 16 + 8 * ", $at, "], {", stringify!($name), "}"),)*
                        "movdqa [r10], xmm15",
                    ),
                    $($name = in(reg) words[$at],)*
                    header = in(reg) header.0,
                    step = in(xmm_reg) pair((HEAD_WORDS + N) as u64 * 8, 1),
                    bytes = const (HEAD_WORDS + N) * 8,
                )
            }
        };
    }
    match N {
        0 => write!(),
        1 => write!(a 0),
        2 => write!(a 0 b 1),
        3 => write!(a 0 b 1 c 2),
        4 => write!(a 0 b 1 c 2 d 3),
        _ => write!(a 0 b 1 c 2 d 3 e 4),
    }
    true
}

/// As [`write_words`], for any record without context.
#[inline(always)]
pub fn write_record<const IS_ORPHAN: bool>(lane: &Lane, record: &Record<'_>) -> bool {
    if record.words > limits::RECORD_BYTES / 8 {
        return false;
    }
    let arguments = record.arguments.as_ptr_range();
    // SAFETY: as in `write_words`. `words` is the length of the parts. Both ids are always stored,
    // so there must be room for two more words; what lies beyond the head is nobody's.
    unsafe {
        direct_asm!(
            lane,
            cpus_at(IS_ORPHAN),
            sequence!(
                find_room!("rcx"),
                "movdqa xmm14, [r10]",
                "paddq xmm14, {step}",
                "rdtsc",
                "mov [r11 + 8], eax",
                "mov [r11 + 12], edx",
                "mov eax, fs:[{tid}]",
                "or rax, rsi",
                "mov [r11], rax",
                "movups [r11 + 16], {ids}",
                "lea rdx, [r11 + 16 + 8 * {id_count}]",
                copy_arguments!("{end}"),
                "movdqa [r10], xmm14",
            ),
            step = in(xmm_reg) pair(record.words as u64 * 8, 1),
            ids = in(xmm_reg) pair(record.ids[0], record.ids[1]),
            id_count = in(reg) record.id_count,
            end = in(reg) arguments.end,
            inout("rcx") (record.words + 2) * 8 => _,
            inout("r8") arguments.start => _,
            inout("rsi") (record.header | Header::of_words(record.words)).0 => _,
            out("rdi") _, out("xmm14") _,
        );
    }
    true
}

/// Writes any record at `place`, straight from where its parts are.
///
/// ```text
/// leave unless rseq.cpu_id == cpu and cursors.head == place.start
/// ring[place] = prefix, then each argument's word and tail
/// cursors.(head, count) = (place.end, count + 1)
/// ```
///
/// # Safety
/// `ring` is an rseq ring, `prefix` is not empty, and the record fills `place`, which lies within
/// one sub-buffer.
#[inline(always)]
pub unsafe fn write(
    ring: &Ring<'_>,
    cpu: u32,
    place: Range<u64>,
    prefix: &[u64],
    arguments: &[Argument<'_>],
) -> bool {
    // What the sequence reads from memory, for want of registers.
    let plan: [u64; 8] = [
        place.start,
        place.end,
        ring.words_at(place.start).as_ptr().expose_provenance() as u64,
        prefix.as_ptr().expose_provenance() as u64,
        prefix.len() as u64,
        arguments.as_ptr_range().start.expose_provenance() as u64,
        arguments.as_ptr_range().end.expose_provenance() as u64,
        cpu.into(),
    ];
    // SAFETY: as the caller vouches. No copy reads or writes beyond a tail's length.
    unsafe {
        asm!(
            sequence!(
                "mov eax, fs:[{rseq} + 4]",
                "cmp eax, [{plan} + 56]",
                "jne 6f",
                "mov rax, [{plan}]",
                "cmp rax, [{cursors}]",
                "jne 6f",
                "mov rdx, [{plan} + 16]",
                "mov rsi, [{plan} + 24]",
                "mov rcx, [{plan} + 32]",
                "20: mov rax, [rsi]", // The prefix.
                "mov [rdx], rax",
                "add rsi, 8",
                "add rdx, 8",
                "dec rcx",
                "jnz 20b",
                "mov r8, [{plan} + 40]",
                copy_arguments!("[{plan} + 48]"),
                "mov rax, [{cursors} + 8]",
                "inc rax",
                "movq xmm14, rax",
                "movq xmm15, [{plan} + 8]",
                "punpcklqdq xmm15, xmm14",
                "movdqa [{cursors}], xmm15",
            ),
            rseq = in(reg) offset(),
            plan = in(reg) &plan,
            cursors = in(reg) ring.cursors,
            aborted = label { return false },
            out("rax") _, out("rcx") _, out("rdx") _, out("rsi") _, out("rdi") _, out("r8") _,
            out("xmm14") _, out("xmm15") _,
            options(nostack),
        );
    }
    true
}

/// Moves the head of an rseq ring into the sub-buffer that begins at `boundary`.
///
/// ```text
/// leave unless rseq.cpu_id == cpu and cursors.head == head
/// ring[head] = padding;  ring[boundary] = cursors.count
/// cursors.head = opened
/// ```
///
/// # Safety
/// `ring` is an rseq ring.
#[cold]
pub unsafe fn enter(ring: &Ring<'_>, cpu: u32, head: u64, boundary: u64, opened: u64) -> bool {
    // SAFETY: both words are within the ring, and the caller vouches for that. Where the head is on
    // the boundary they are one word, and the count is written last.
    unsafe {
        asm!(
            sequence!(
                "cmp fs:[{rseq} + 4], {cpu:e}",
                "jne 6f",
                "cmp [{cursors}], {head}",
                "jne 6f",
                "mov qword ptr [{last}], {padding}",
                "mov rax, [{cursors} + 8]",
                "mov [{first}], rax",
                "mov [{cursors}], {opened}",
            ),
            rseq = in(reg) offset(),
            cpu = in(reg) cpu,
            cursors = in(reg) ring.cursors,
            head = in(reg) head,
            opened = in(reg) opened,
            last = in(reg) ring.words_at(head).as_ptr(),
            first = in(reg) ring.words_at(boundary).as_ptr(),
            padding = const Header::of_role(Role::Padding).0,
            aborted = label { return false },
            out("rax") _,
            options(nostack),
        );
    }
    true
}
