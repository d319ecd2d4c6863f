//! The limits that the layout sets. `docs/limits.md` says what happens past each.

/// Marker sites in one copy of the tracer, over its life.
pub const SITES: usize = 1 << 17;
/// Fields of one site.
pub const FIELDS: usize = 64;
/// Bytes of one string or slice.
pub const FIELD_BYTES: usize = 16 << 10;
/// Bytes of one record.
pub const RECORD_BYTES: usize = (256 << 10) - 8;
/// Bytes of all the sites' descriptions.
pub const CATALOG_BYTES: usize = 32 << 20;
/// Bytes of the state store.
pub const STATE_BYTES: usize = 512 << 10;
/// Traces of one process at a time.
pub const TRACES: usize = 6;
/// Ring sets of one trace: the shared one, and one for each channel that is given a size.
pub const LANES: usize = 8;
/// The lanes that a gate can tell apart. Their ids begin at 1, and are used in rotation.
pub const LANE_IDS: usize = 1 << 12;
/// Extents that a program can offer for reuse.
pub const EXTENTS: usize = 128;
/// Bytes of one trace's settings and rules.
pub const SPEC_BYTES: usize = 32 << 10;
/// Context values of one event.
pub const CONTEXT: usize = 8;
pub const CPUS: u32 = 8192;
pub const MIN_SUBBUF_BYTES: u32 = 4 << 10;
pub const MAX_SUBBUF_BYTES: u32 = 16 << 20;
/// Bytes of one ring.
pub const RING_BYTES: u64 = 1 << 30;

/// Bytes of all the rings of one trace in one process.
pub const fn trace_bytes(pointer_bits: u8) -> u64 {
    if pointer_bits == 32 { 512 << 20 } else { 16 << 30 }
}
