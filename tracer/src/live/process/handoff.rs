//! Hands a new segment to a consumer, so that a process is recorded however briefly it lives.

use std::ffi::c_int;
use std::mem;
use std::sync::atomic::AtomicU32;
use std::time::Duration;

use ust_abi::inbox::{CONNECT_TIMEOUT_MS, Endpoint, Inbox};

use crate::live::os::{self, Descriptor};

enum Connection {
    Open(Descriptor),
    BacklogFull,
    /// Nobody listens, or a user whom we do not trust.
    NoListener,
}

/// Returns whether a consumer is listening. If it is too busy to take the segment, it is told our pid
/// instead, and can still find the segment through `/proc`.
pub fn send(inbox: &Inbox, segment: Descriptor, inherited_catalog: Option<Descriptor>) -> bool {
    const RETRY_INTERVAL: Duration = Duration::from_millis(1);
    let now = || os::clock_ns(libc::CLOCK_MONOTONIC);
    // A little early, so that the last try ends within the timeout.
    let deadline = now() + u64::from(CONNECT_TIMEOUT_MS - 2) * 1_000_000;
    for _ in 0..CONNECT_TIMEOUT_MS {
        match connect(inbox, Endpoint::Segments) {
            Connection::Open(socket) => {
                send_descriptors(socket, segment, inherited_catalog);
                socket.close();
                return true;
            }
            Connection::NoListener => return false,
            Connection::BacklogFull if now() >= deadline => break,
            Connection::BacklogFull => os::futex_wait(&AtomicU32::new(0), 0, RETRY_INTERVAL),
        }
    }
    if let Connection::Open(socket) = connect(inbox, Endpoint::Missed) {
        socket.close();
    }
    true
}

/// Tells the consumer that this process has no room for the trace's rings.
pub fn report_unfit(inbox: &Inbox) {
    if let Connection::Open(socket) = connect(inbox, Endpoint::Unfit) {
        socket.close();
    }
}

fn connect(inbox: &Inbox, endpoint: Endpoint) -> Connection {
    let kind = libc::SOCK_STREAM | libc::SOCK_CLOEXEC | libc::SOCK_NONBLOCK;
    // SAFETY: it takes no pointers.
    let Some(socket) = Descriptor::adopt(unsafe { libc::socket(libc::AF_UNIX, kind, 0) }) else {
        return Connection::NoListener;
    };
    // SAFETY: zeros are a valid address.
    let mut address: libc::sockaddr_un = unsafe { mem::zeroed() };
    address.sun_family = libc::AF_UNIX as _;
    // The path's first byte stays NUL, which makes the name an abstract one.
    let name = inbox.address(endpoint);
    for (place, byte) in address.sun_path[1..].iter_mut().zip(name) {
        *place = byte as _;
    }
    let len = mem::offset_of!(libc::sockaddr_un, sun_path) + 1 + name.len();
    // SAFETY: the address is alive, and at least that long.
    let status = unsafe { libc::connect(socket.number, (&raw const address).cast(), len as _) };

    let is_trusted = |uid| uid == inbox.uid || uid == os::uid();
    if status == 0 && peer_uid(socket).is_some_and(is_trusted) {
        return Connection::Open(socket);
    }
    let is_full = status != 0 && os::errno() == libc::EAGAIN;
    socket.close();
    if is_full { Connection::BacklogFull } else { Connection::NoListener }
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

/// If this fails, the consumer sees a connection without a segment, and reports that.
fn send_descriptors(
    socket: Descriptor,
    segment: Descriptor,
    inherited_catalog: Option<Descriptor>,
) {
    #[repr(C)]
    struct Rights {
        header: libc::cmsghdr,
        descriptors: [c_int; 2],
    }

    let bytes = size_of::<c_int>() * (1 + usize::from(inherited_catalog.is_some()));
    let mut byte = 0_u8;
    let mut data = libc::iovec { iov_base: (&raw mut byte).cast(), iov_len: 1 };
    // SAFETY: zeros are valid for both structures, and every pointer is to a live local.
    unsafe {
        let (mut message, mut rights): (libc::msghdr, Rights) = mem::zeroed();
        rights.header.cmsg_len = (mem::offset_of!(Rights, descriptors) + bytes) as _;
        (rights.header.cmsg_level, rights.header.cmsg_type) = (libc::SOL_SOCKET, libc::SCM_RIGHTS);
        rights.descriptors = [
            segment.number,
            inherited_catalog.map_or(-1, |inherited_catalog| inherited_catalog.number),
        ];
        (message.msg_iov, message.msg_iovlen) = (&raw mut data, 1);
        (message.msg_control, message.msg_controllen) =
            ((&raw mut rights).cast(), libc::CMSG_SPACE(bytes as _) as _);
        libc::sendmsg(socket.number, &message, libc::MSG_NOSIGNAL | libc::MSG_DONTWAIT);
    }
}
