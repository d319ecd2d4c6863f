//! Hands a new segment to a consumer, so that a process is recorded however briefly it lives.

use std::ffi::c_int;
use std::mem;
use std::sync::atomic::AtomicU32;
use std::time::Duration;

use ust_abi::inbox::{Door, Inbox, PATIENCE_MS};

use crate::live::os::{self, Descriptor};

enum Knock {
    Answered(Descriptor),
    Busy,
    Nobody,
}

/// Says whether a consumer is there. One that is too busy to take the segment is told so, and can
/// still find it through `/proc`.
pub fn send(inbox: &Inbox, segment: Descriptor, inherited_catalog: Option<Descriptor>) -> bool {
    const NAP: Duration = Duration::from_millis(1);
    let now = || os::clock_ns(libc::CLOCK_MONOTONIC);
    let deadline = now() + u64::from(PATIENCE_MS - 2) * 1_000_000;
    for _ in 0..PATIENCE_MS {
        match knock(inbox, Door::Segments) {
            Knock::Answered(socket) => {
                send_descriptors(socket, segment, inherited_catalog);
                socket.close();
                return true;
            }
            Knock::Nobody => return false,
            Knock::Busy if now() >= deadline => break,
            Knock::Busy => os::futex_wait(&AtomicU32::new(0), 0, NAP),
        }
    }
    if let Knock::Answered(socket) = knock(inbox, Door::Missed) {
        socket.close();
    }
    true
}

/// Tells the consumer that this process has no room for the trace's rings.
pub fn report_unfit(inbox: &Inbox) {
    if let Knock::Answered(socket) = knock(inbox, Door::Unfit) {
        socket.close();
    }
}

fn knock(inbox: &Inbox, door: Door) -> Knock {
    let kind = libc::SOCK_STREAM | libc::SOCK_CLOEXEC | libc::SOCK_NONBLOCK;
    // SAFETY: it takes no pointers.
    let Some(socket) = Descriptor::adopt(unsafe { libc::socket(libc::AF_UNIX, kind, 0) }) else {
        return Knock::Nobody;
    };
    let name = inbox.address(door);
    // SAFETY: zeros are valid for both structures, and each call is given a live one and its size.
    let knock = unsafe {
        let (mut address, mut peer): (libc::sockaddr_un, libc::ucred) = mem::zeroed();
        address.sun_family = libc::AF_UNIX as _;
        address.sun_path[1..].iter_mut().zip(name).for_each(|(place, byte)| *place = byte as _);
        let (len, mut peer_len) = (
            mem::offset_of!(libc::sockaddr_un, sun_path) + 1 + name.len(),
            size_of_val(&peer) as _,
        );
        if libc::connect(socket.number, (&raw const address).cast(), len as _) != 0 {
            if os::errno() == libc::EAGAIN { Knock::Busy } else { Knock::Nobody }
        } else if libc::getsockopt(
            socket.number,
            libc::SOL_SOCKET,
            libc::SO_PEERCRED,
            (&raw mut peer).cast(),
            &mut peer_len,
        ) == 0
            && (peer.uid == inbox.uid || peer.uid == os::uid())
        {
            return Knock::Answered(socket);
        } else {
            Knock::Nobody
        }
    };
    socket.close();
    knock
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
