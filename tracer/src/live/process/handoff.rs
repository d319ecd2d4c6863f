//! Hands a new segment to a consumer, so that a process is recorded however briefly it lives.

use std::ffi::c_int;
use std::mem;
use std::time::Duration;

use ust_abi::inbox::{
    CONNECT_TIMEOUT_MS, Endpoint, FIRST_SLOT_BYTE, Inbox, SocketPath, UNFIT_BYTE,
};
use ust_abi::spec::Settings;

use crate::live::os::{self, Descriptor};

/// How this process came by the trace.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Arrival {
    Started,
    Forked,
}

/// The consumer of one trace.
pub struct Destination {
    inbox: Inbox,
    path: Option<SocketPath>,
    /// A recorder of another user checks in `/proc` that a new program descends from its command,
    /// so the program must live until then.
    must_be_seen: bool,
    /// For the whole exchange.
    deadline_ns: u64,
}

enum Connection {
    Open(Descriptor),
    BacklogFull,
    /// Nobody listens, or a user whom we do not trust.
    NoListener,
}

fn now_ns() -> u64 {
    os::clock_ns(libc::CLOCK_MONOTONIC)
}

impl Destination {
    pub fn new(settings: &Settings, path: Option<SocketPath>, arrival: Arrival) -> Self {
        Self {
            inbox: settings.inbox,
            path,
            must_be_seen: arrival == Arrival::Started
                && !settings.belongs_to_daemon()
                && settings.inbox.uid != os::uid(),
            // A little early, so that the last try ends within the timeout.
            deadline_ns: now_ns() + u64::from(CONNECT_TIMEOUT_MS - 2) * 1_000_000,
        }
    }

    /// Returns whether a consumer is listening. If it is too busy to take the segment, it is told our
    /// pid instead, and can still find the segment through `/proc`.
    pub fn send(
        &self,
        slot: usize,
        segment: Descriptor,
        inherited_catalog: Option<Descriptor>,
    ) -> bool {
        const RETRY_INTERVAL: Duration = Duration::from_millis(1);
        for _ in 0..CONNECT_TIMEOUT_MS {
            match self.connect(Endpoint::Segments) {
                Connection::Open(socket) => {
                    let byte = FIRST_SLOT_BYTE + slot as u8;
                    match inherited_catalog {
                        Some(catalog) => send_byte(socket, byte, &[segment, catalog]),
                        None => send_byte(socket, byte, &[segment]),
                    }
                    self.hang_up(socket);
                    return true;
                }
                Connection::NoListener => return false,
                Connection::BacklogFull if now_ns() >= self.deadline_ns => break,
                Connection::BacklogFull => os::sleep(RETRY_INTERVAL),
            }
        }
        if let Connection::Open(socket) = self.connect(Endpoint::Missed) {
            socket.close();
        }
        true
    }

    /// Tells the consumer that this process has no room for the trace's rings.
    pub fn report_unfit(&self) {
        if let Connection::Open(socket) = self.connect(Endpoint::Unfit) {
            send_byte(socket, UNFIT_BYTE, &[]);
            self.hang_up(socket);
        }
    }

    fn hang_up(&self, socket: Descriptor) {
        if self.must_be_seen {
            let left_ms = self.deadline_ns.saturating_sub(now_ns()) / 1_000_000;
            let mut closed = libc::pollfd { fd: socket.number, events: libc::POLLIN, revents: 0 };
            // SAFETY: the call is given one live structure.
            unsafe {
                libc::poll(&raw mut closed, 1, left_ms.min(CONNECT_TIMEOUT_MS.into()) as c_int)
            };
        }
        socket.close();
    }

    fn connect(&self, endpoint: Endpoint) -> Connection {
        // A name that begins with NUL is an abstract one.
        match (self.connect_to(1, &self.inbox.address(endpoint)), &self.path) {
            (Connection::NoListener, Some(path)) => self.connect_to(0, path.as_bytes()),
            (connection, _) => connection,
        }
    }

    /// The address is `leading_nuls` zeros, and then `name`.
    fn connect_to(&self, leading_nuls: usize, name: &[u8]) -> Connection {
        let kind = libc::SOCK_STREAM | libc::SOCK_CLOEXEC | libc::SOCK_NONBLOCK;
        // SAFETY: it takes no pointers.
        let Some(socket) = Descriptor::adopt(unsafe { libc::socket(libc::AF_UNIX, kind, 0) })
        else {
            return Connection::NoListener;
        };
        // SAFETY: zeros are a valid address.
        let mut address: libc::sockaddr_un = unsafe { mem::zeroed() };
        address.sun_family = libc::AF_UNIX as _;
        for (place, &byte) in address.sun_path.iter_mut().skip(leading_nuls).zip(name) {
            *place = byte as _;
        }
        let len = mem::offset_of!(libc::sockaddr_un, sun_path) + leading_nuls + name.len();
        // SAFETY: the address is alive, and no name or path is too long for it.
        let status = unsafe { libc::connect(socket.number, (&raw const address).cast(), len as _) };

        let is_trusted = |uid| uid == self.inbox.uid || uid == 0 || uid == os::uid();
        if status == 0 && peer_uid(socket).is_some_and(is_trusted) {
            return Connection::Open(socket);
        }
        let is_full = status != 0 && os::errno() == libc::EAGAIN;
        socket.close();
        if is_full { Connection::BacklogFull } else { Connection::NoListener }
    }
}

/// The user at the other end of a connected socket.
fn peer_uid(socket: Descriptor) -> Option<u32> {
    let mut peer = libc::ucred { pid: 0, uid: 0, gid: 0 };
    let mut len = size_of_val(&peer) as libc::socklen_t;
    let (level, option) = (libc::SOL_SOCKET, libc::SO_PEERCRED);
    // SAFETY: the call is given a live structure and its size.
    let status =
        unsafe { libc::getsockopt(socket.number, level, option, (&raw mut peer).cast(), &mut len) };
    (status == 0).then_some(peer.uid)
}

/// Attaches up to two descriptors. If this fails, the consumer sees a connection without a segment,
/// and reports that.
fn send_byte(socket: Descriptor, mut byte: u8, attached: &[Descriptor]) {
    #[repr(C)]
    struct Rights {
        header: libc::cmsghdr,
        descriptors: [c_int; 2],
    }

    let bytes = size_of::<c_int>() * attached.len().min(2);
    let mut data = libc::iovec { iov_base: (&raw mut byte).cast(), iov_len: 1 };
    // SAFETY: zeros are valid for both structures, and every pointer is to a live local.
    unsafe {
        let (mut message, mut rights): (libc::msghdr, Rights) = mem::zeroed();
        rights.header.cmsg_len = (mem::offset_of!(Rights, descriptors) + bytes) as _;
        (rights.header.cmsg_level, rights.header.cmsg_type) = (libc::SOL_SOCKET, libc::SCM_RIGHTS);
        for (place, descriptor) in rights.descriptors.iter_mut().zip(attached) {
            *place = descriptor.number;
        }
        (message.msg_iov, message.msg_iovlen) = (&raw mut data, 1);
        (message.msg_control, message.msg_controllen) =
            ((&raw mut rights).cast(), libc::CMSG_SPACE(bytes as _) as _);
        libc::sendmsg(socket.number, &message, libc::MSG_NOSIGNAL | libc::MSG_DONTWAIT);
    }
}
