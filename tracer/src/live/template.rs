//! The code and the assembly of a marker site.
//!
//! A site's assembly adds its description to the section `ust_sites_N` and its state to `.data`, so
//! sites are known before they run, survive inlining and LTO, and get one state for each set of
//! types in a generic function. The optimizer may copy a site; the table merges equal descriptions.
//!
//! The macros expand in other people's crates. So they name everything by its full path, and allow
//! no lint, which would be an error where it is forbidden.

use ust_abi::catalog::{FLAG_UNLABELLED, Form, KIND_OPTIONAL, Kind};

use super::life;
use crate::field::{Field, FieldType};

/// The `N` in the names of the section and the constructor. One executable may hold several copies
/// of this crate, each with its own segment, and each must register its own sites and no others.
///
/// It is a hash (FNV-1a) of the version, and of this file's path, which tells apart two git
/// revisions of one version.
pub const COPY_ID: u32 = {
    let identity = concat!(env!("CARGO_PKG_VERSION"), " ", file!()).as_bytes();
    let (mut hash, mut at) = (0x811C_9DC5_u32, 0);
    while at < identity.len() {
        hash = (hash ^ identity[at] as u32).wrapping_mul(0x0100_0193);
        at += 1;
    }
    hash
};

pub const fn kind_code<F: Field + ?Sized>() -> u8 {
    F::TYPE.kind.code() | if F::TYPE.is_optional { KIND_OPTIONAL } else { 0 }
}

pub const fn label_flag<F: Field + ?Sized>() -> u8 {
    if matches!(F::TYPE.kind, Kind::Enum | Kind::Struct) { FLAG_UNLABELLED } else { 0 }
}

/// `record!` has no name for one.
pub const fn has_usdt_probe(form: u8) -> bool {
    form != Form::Late as u8
}

/// A field's size as a USDT argument: negative if it is signed, and 0 for a string or slice, which
/// is two arguments, a pointer and a length in bytes.
pub const fn usdt_size<F: Field + ?Sized>() -> i32 {
    match F::TYPE.kind {
        Kind::Scalar(scalar) if scalar.is_signed() => -(scalar.width() as i32),
        Kind::Scalar(scalar) => scalar.width() as i32,
        Kind::Char => 4,
        Kind::Enum | Kind::Struct => -8,
        Kind::Text | Kind::List(_) | Kind::Texts | Kind::U128 | Kind::I128 => 0,
    }
}

/// A list of field types: `(fn(&A), (fn(&B), ()))`.
pub trait Fields {
    const HAS_TAIL: bool;
    const IS_COMPOSITE: bool;
    const LEAVES: usize;

    fn describe(visit: &mut dyn FnMut(FieldType));
}

impl Fields for () {
    const HAS_TAIL: bool = false;
    const IS_COMPOSITE: bool = false;
    const LEAVES: usize = 0;

    fn describe(_: &mut dyn FnMut(FieldType)) {}
}

impl<F: Field + ?Sized, Rest: Fields> Fields for (fn(&F), Rest) {
    const HAS_TAIL: bool = F::TYPE.kind.has_tail() || Rest::HAS_TAIL;
    const IS_COMPOSITE: bool = F::TYPE.is_composite() || Rest::IS_COMPOSITE;
    const LEAVES: usize = F::TYPE.leaf_count() + Rest::LEAVES;

    fn describe(visit: &mut dyn FnMut(FieldType)) {
        visit(F::TYPE);
        Rest::describe(visit);
    }
}

pub fn describe<List: Fields>(visit: &mut dyn FnMut(FieldType)) {
    List::describe(visit);
}

#[doc(hidden)]
#[macro_export]
macro_rules! __fields {
    () => { () };
    ($First:ident $($Rest:ident)*) => { (fn(&$First), $crate::__fields!($($Rest)*)) };
}

/// Pieces of assembly that differ by architecture.
#[doc(hidden)]
#[macro_export]
#[cfg(target_arch = "x86_64")]
macro_rules! __arch {
    (asm $($rest:tt)*) => { ::core::arch::asm!($($rest)* options(att_syntax)) };
    (word) => { ".8byte" };
    (address $label:literal) => { ::core::concat!("leaq ", $label, "(%rip), {address}") };
}

#[doc(hidden)]
#[macro_export]
#[cfg(target_arch = "x86")]
macro_rules! __arch {
    (asm $($rest:tt)*) => { ::core::arch::asm!($($rest)* options(att_syntax)) };
    (word) => { ".4byte" };
    (address $label:literal) => { ::core::concat!("call 29f\n29: popl {address}\naddl $(", $label, " - 29b), {address}") };
}

#[doc(hidden)]
#[macro_export]
#[cfg(target_arch = "aarch64")]
macro_rules! __arch {
    (asm $($rest:tt)*) => { ::core::arch::asm!($($rest)*) };
    (word) => { ".8byte" };
    (address $label:literal) => { ::core::concat!("adrp {address}, ", $label, "\nadd {address}, {address}, :lo12:", $label) };
}

/// One USDT argument: its size, and its offset from the arguments' address.
#[doc(hidden)]
#[macro_export]
#[cfg(not(target_arch = "aarch64"))]
macro_rules! __usdt_operand {
    ([$($size:tt)*], $offset:tt) => { ::core::concat!(".ascii \"", $($size)*, "@", $offset, "({arguments})\"\n") };
}

#[doc(hidden)]
#[macro_export]
#[cfg(target_arch = "aarch64")]
macro_rules! __usdt_operand {
    ([$($size:tt)*], $offset:tt) => { ::core::concat!(".ascii \"", $($size)*, "@[{arguments}, ", $offset, "]\"\n") };
}

#[doc(hidden)]
#[macro_export]
macro_rules! __site {
    ($form:tt, $level:tt, $is_state:tt, $line:tt, $count:tt, $strings:tt, $usdt:tt, $($F:ident $field:ident $at:tt $word:tt $tail:tt)*) => {
        #[unsafe(link_section = ".probes")]
        static __UST_SEMAPHORE: ::core::sync::atomic::AtomicU16 = ::core::sync::atomic::AtomicU16::new(0);

        #[inline(always)]
        fn __ust_site<$($F: $crate::Field + ?::core::marker::Sized),*>() -> $crate::__private::Site<$crate::__fields!($($F)*)> {
            let __ust_state;
            // SAFETY: the assembly defines a `State` that lives as long as this code.
            unsafe {
                $crate::__arch!(asm
                    ".pushsection .data.ust_states, \"aw\"",
                    ".balign 8",
                    "20: .zero {describe_at}",
                    ".if {flags} & {unlabelled}",
                    ::core::concat!($crate::__arch!(word), " {describe}"),
                    ".else",
                    ".zero 8",
                    ".endif",
                    ".popsection",
                    ".pushsection ust_sites_{copy}, \"aR\"",
                    ".balign 4",
                    ".4byte 20b - .",
                    "21: .4byte 22f - 21b, {line}",
                    ".byte {flags}, {level}, {is_state}, {count}",
                    $(::core::concat!(".byte {", $at, "}"),)*
                    $strings,
                    ".balign 4",
                    "22: .popsection",
                    // One constructor and one destructor for each executable or library.
                    ".ifndef ust_constructor_{copy}",
                    ".pushsection .init_array.00098, \"awG\", %init_array, ust_constructor_{copy}, comdat",
                    ".weak ust_constructor_{copy}",
                    ".hidden ust_constructor_{copy}",
                    ".balign {word}",
                    ::core::concat!("ust_constructor_{copy}: ", $crate::__arch!(word), " {load}"),
                    ".popsection",
                    ".pushsection .fini_array.00098, \"awG\", %fini_array, ust_constructor_{copy}, comdat",
                    ".balign {word}",
                    ::core::concat!($crate::__arch!(word), " {unload}"),
                    ".popsection",
                    ".endif",
                    $crate::__arch!(address "20b"),
                    $(const $crate::__private::kind_code::<$F>(),)*
                    flags = const $form $(| $crate::__private::label_flag::<$F>())*,
                    unlabelled = const $crate::__private::UNLABELLED,
                    copy = const $crate::__private::COPY_ID,
                    level = const $level,
                    is_state = const $is_state,
                    line = const $line,
                    count = const $count,
                    word = const ::core::mem::size_of::<::core::primitive::usize>(),
                    describe_at = const $crate::__private::DESCRIBE_AT,
                    describe = sym $crate::__private::describe::<$crate::__fields!($($F)*)>,
                    load = sym $crate::__private::load_this_module,
                    unload = sym $crate::__private::unload_this_module,
                    address = out(reg) __ust_state,
                    options(pure, nomem),
                );
                $crate::__private::Site::new(__ust_state, &__UST_SEMAPHORE)
            }
        }

        #[inline(always)]
        fn __ust_arguments<'a, $($F: $crate::Field + ?::core::marker::Sized),*>(
            __ust_pass: &$crate::__private::Site<$crate::__fields!($($F)*)>,
            ($($field,)*): ($(&'a $F,)*),
        ) -> $crate::__private::Arguments<'a, $count> {
            $(let $field = $crate::Field::value($field);)*
            if const { $crate::__private::has_usdt_probe($form) } && __ust_pass.has_usdt_client() {
                $crate::__private::cold_path();
                let __ust_words: [$crate::__private::Argument<'a>; $count] = [$($crate::__private::Argument::of_value::<$F>($field)),*];
                // SAFETY: it is one `nop`, and a note that tells debuggers where that is.
                unsafe {
                    $crate::__usdt!($usdt, __ust_words, $($F $at $word $tail)*);
                }
            }
            if <$crate::__fields!($($F)*) as $crate::__private::Fields>::IS_COMPOSITE {
                $crate::__private::Arguments::Composite([$($field),*])
            } else {
                $crate::__private::Arguments::Plain([$($crate::__private::Argument::of_value::<$F>($field)),*])
            }
        }
    };
}

/// A SystemTap SDT probe, with as many of the fields as make 12 arguments.
///
/// The note must go if the linker drops the code, or it would hold a wrong address. The flag `o`
/// ties it to a label in the code. That label needs a name, and the optimizer may copy this
/// assembly, so an assembler macro numbers the names.
///
/// gold ignores `o`, and refuses a note about code that it has dropped. But it keeps whatever a
/// `.gcc_except_table` section refers to, while other linkers drop that section as unused.
#[doc(hidden)]
#[macro_export]
macro_rules! __usdt {
    ($name:tt, $arguments:ident, $($F:ident $size:tt $word:tt $tail:tt)*) => {
        $crate::__arch!(asm
            "20: nop /* {arguments} {word} */",
            ".pushsection .gcc_except_table.ust, \"a?\", %progbits",
            ".balign 4",
            ".4byte 20b - .",
            ".popsection",
            ".ifndef .Lust_probes",
            ".set .Lust_probes, 0",
            ".endif",
            ".set .Lust_probes, .Lust_probes + 1",
            ".macro ust_push_note number",
            ".Lust_probe_\\number:",
            ".pushsection .note.stapsdt, \"o?\", %note, .Lust_probe_\\number",
            ".endm",
            ".altmacro",
            "ust_push_note %.Lust_probes",
            ".noaltmacro",
            ".purgem ust_push_note",
            ".balign 4",
            ".4byte 8, 22f - 21f, 3",
            ".asciz \"stapsdt\"",
            ::core::concat!("21: ", $crate::__arch!(word), " 20b, _.stapsdt.base, {semaphore}"),
            $name,
            ".set .Lust_arguments, 0",
            $(::core::concat!(
                ".if {", $size, "}\n.set .Lust_next, .Lust_arguments + 1\n",
                ".else\n.set .Lust_next, .Lust_arguments + 2\n.endif\n",
                ".if .Lust_next <= 12\n",
                ".if .Lust_arguments\n.ascii \" \"\n.endif\n",
                ".if {", $size, "}\n",
                $crate::__usdt_operand!(["{", $size, "}"], $word),
                ".else\n",
                $crate::__usdt_operand!(["{word}"], $tail),
                ".ascii \" \"\n",
                $crate::__usdt_operand!(["4"], $word),
                ".endif\n.endif\n",
                ".set .Lust_arguments, .Lust_next",
            ),)*
            ".byte 0",
            "22: .balign 4",
            ".popsection",
            ".ifndef _.stapsdt.base",
            ".pushsection .stapsdt.base, \"aGR\", %progbits, .stapsdt.base, comdat",
            ".weak _.stapsdt.base",
            ".hidden _.stapsdt.base",
            "_.stapsdt.base: .space 1",
            ".popsection",
            ".endif",
            $(const $crate::__private::usdt_size::<$F>(),)*
            word = const ::core::mem::size_of::<::core::primitive::usize>(),
            semaphore = sym __UST_SEMAPHORE,
            arguments = in(reg) $arguments.as_ptr(),
            options(readonly, nostack, preserves_flags),
        )
    };
}

pub const UNLABELLED: u8 = FLAG_UNLABELLED;
pub const DESCRIBE_AT: usize = std::mem::offset_of!(super::state::State, describe);

/// An address in the code that this is inlined into.
#[inline(always)]
pub(super) fn here() -> usize {
    let address;
    // SAFETY: it only takes a label's address.
    unsafe {
        __arch!(asm "28:", __arch!(address "28b"), address = out(reg) address, options(nomem),)
    };
    address
}

/// This copy's section of sites, in the executable or library that this is inlined into.
#[inline(always)]
fn this_module() -> (*const u8, *const u8) {
    let (start, stop);
    // SAFETY: it only takes two addresses, which the linker defines wherever the section exists.
    unsafe {
        __arch!(asm
            ".hidden __start_ust_sites_{copy}",
            __arch!(address "__start_ust_sites_{copy}"),
            copy = const COPY_ID,
            address = out(reg) start,
        );
        __arch!(asm
            ".hidden __stop_ust_sites_{copy}",
            __arch!(address "__stop_ust_sites_{copy}"),
            copy = const COPY_ID,
            address = out(reg) stop,
        );
    }
    (start, stop)
}

/// Being inline, it is compiled into each module that names it.
#[inline(always)]
pub extern "C" fn load_this_module() {
    let (start, stop) = this_module();
    // SAFETY: these are the bounds of a section that stays until `unload_this_module`.
    unsafe { life::register_module(start, stop) };
}

#[inline(always)]
pub extern "C" fn unload_this_module() {
    life::unregister_module(this_module().0);
}
