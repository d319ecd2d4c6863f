//! Where a new process hands its segment to a consumer.
//!
//! An inbox is three abstract Unix stream sockets, one for each [`Endpoint`]. Linux limits how many
//! descriptors all of a user's programs together may have in flight, so the socket that takes
//! segments has a short backlog.
//!
//! Abstract names end at the edge of a network namespace, so an inbox may also have one socket in
//! the file system. There the first byte says what a process has come for.

use zerocopy::{FromBytes, Immutable, IntoBytes};

/// How long a new process waits for room in the consumer's backlog.
pub const CONNECT_TIMEOUT_MS: u32 = 20;
/// Holds the spec of each trace that a new process should join, in hexadecimal, with `:` between.
pub const SPECS_VARIABLE: &std::ffi::CStr = c"UST_JOIN";

/// Holds an *invitation* for each trace that all of a user's new processes should join: a file with
/// its spec. A process heeds only what belongs to its user, and is closed to all others.
pub fn invitations_folder(uid: u32) -> String {
    format!("/dev/shm/ust-invitations-{uid}")
}

/// The byte that comes with a segment is this plus the slot of the trace. Version 1 sends 0.
pub const FIRST_SLOT_BYTE: u8 = b'0';
/// The byte of a process that has no room for the trace's rings.
pub const UNFIT_BYTE: u8 = b'!';

/// The sockets of an inbox.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Endpoint {
    /// Takes one byte, with the segment's descriptors attached.
    Segments,
    /// For a process that found the backlog of `Segments` full. It sends nothing: connecting is
    /// enough to tell the consumer its pid.
    Missed,
    /// The same, for a process that has no room for the trace's rings.
    Unfit,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, FromBytes, IntoBytes, Immutable)]
#[repr(C)]
pub struct Inbox {
    pub key: [u8; 16],
    /// Anyone can bind an abstract name, so a process checks that the listener is this user.
    pub uid: u32,
}

impl Inbox {
    /// The inbox of the daemon at `socket`, or at the user's default socket.
    pub fn of_daemon(uid: u32, socket: Option<&[u8]>) -> Self {
        const FNV_BASIS: u128 = 0x6c62_272e_07bb_0142_62b8_2175_6295_c58d;
        const FNV_PRIME: u128 = (1 << 88) + 0x13b;
        let bytes = uid.to_le_bytes().into_iter().chain(socket.into_iter().flatten().copied());
        let hash =
            bytes.fold(FNV_BASIS, |hash, byte| (hash ^ u128::from(byte)).wrapping_mul(FNV_PRIME));
        Self { key: hash.to_le_bytes(), uid }
    }

    /// The socket's abstract name, without the leading NUL.
    pub fn address(&self, endpoint: Endpoint) -> [u8; 38] {
        let mut name = [0; 38];
        name[..6].copy_from_slice(match endpoint {
            Endpoint::Segments => b"ust/i/",
            Endpoint::Missed => b"ust/m/",
            Endpoint::Unfit => b"ust/u/",
        });
        name[6..].iter_mut().zip(hex(&self.key)).for_each(|(place, digit)| *place = digit);
        name
    }
}

/// The absolute path of a socket. It needs no allocation.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct SocketPath {
    bytes: [u8; Self::MAX_LEN],
    len: usize,
}

impl SocketPath {
    /// A socket's address has room for this much, and a NUL.
    const MAX_LEN: usize = 107;

    /// `None` for anything but an absolute path that a socket can have.
    pub fn new(bytes: impl IntoIterator<Item = u8>) -> Option<Self> {
        let mut path = Self { bytes: [0; Self::MAX_LEN], len: 0 };
        for byte in bytes {
            *path.bytes.get_mut(path.len)? = byte;
            path.len += 1;
        }
        (path.bytes[0] == b'/').then_some(path)
    }

    pub fn as_bytes(&self) -> &[u8] {
        &self.bytes[..self.len]
    }
}

/// A daemon's socket as all sides spell it: `@name` for an abstract one, or an absolute path.
pub fn socket_name(given: &std::ffi::OsStr) -> Vec<u8> {
    let is_abstract = given.as_encoded_bytes().starts_with(b"@");
    let path = std::path::absolute(given).ok().filter(|_| !is_abstract);
    path.map_or(given.to_owned(), Into::into).into_encoded_bytes()
}

pub fn hex(bytes: &[u8]) -> impl Iterator<Item = u8> {
    let digit = |nibble: u8| b"0123456789abcdef"[usize::from(nibble)];
    bytes.iter().flat_map(move |byte| [digit(byte >> 4), digit(byte & 15)])
}

pub fn unhex(digits: &[u8]) -> Option<Vec<u8>> {
    let nibble = |digit: u8| char::from(digit).to_digit(16);
    let byte = |pair: &[u8]| Some((nibble(pair[0])? << 4 | nibble(*pair.get(1)?)?) as u8);
    digits.chunks(2).map(byte).collect()
}
