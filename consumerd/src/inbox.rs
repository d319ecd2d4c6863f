//! Receives the segments that new processes hand over.

use std::fs::File;
use std::io::IoSliceMut;
use std::os::fd::{AsFd, AsRawFd, FromRawFd, OwnedFd, RawFd};
use std::os::unix::net::{UnixListener, UnixStream};
use std::sync::Arc;
use std::thread::JoinHandle;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use nix::errno::Errno;
use nix::poll::{PollFd, PollFlags, PollTimeout, poll};
use nix::sys::socket::{
    self, AddressFamily, Backlog, ControlMessageOwned, MsgFlags, Shutdown, SockFlag, SockType,
    UnixAddr, sockopt,
};
use ust_abi::inbox::{self, Endpoint};
use ust_control::{Segment, segments_of};

const SEGMENTS_BACKLOG: i32 = 64;
/// A process sends at once after it connects, unless it is stopped in between.
const SENDER_PATIENCE: Duration = Duration::from_secs(2);

pub enum Arrival {
    Segment(Segment),
    /// The process had a segment for us, and it did not come.
    Missed {
        pid: u32,
        why: String,
    },
}

/// Dropping it turns new processes away, and waits until those already at the door are in.
pub struct Inbox {
    doors: Arc<[UnixListener; 3]>,
    thread: Option<JoinHandle<()>>,
}

impl Inbox {
    pub fn open(
        address: inbox::Inbox,
        receive: impl FnMut(Arrival) + Send + 'static,
    ) -> Result<Self> {
        let listen = |door, backlog| -> nix::Result<UnixListener> {
            let socket = socket::socket(
                AddressFamily::Unix,
                SockType::Stream,
                SockFlag::SOCK_CLOEXEC | SockFlag::SOCK_NONBLOCK,
                None,
            )?;
            socket::bind(socket.as_raw_fd(), &UnixAddr::new_abstract(&address.address(door))?)?;
            socket::listen(&socket, backlog).map(|()| socket.into())
        };
        let doors = Arc::new([
            listen(Endpoint::Segments, Backlog::new(SEGMENTS_BACKLOG)?)
                .context("cannot listen for new processes")?,
            listen(Endpoint::Missed, Backlog::MAXCONN)?,
            listen(Endpoint::Unfit, Backlog::MAXCONN)?,
        ]);
        let served = Arc::clone(&doors);
        let thread = std::thread::Builder::new()
            .name("inbox".into())
            .spawn(move || serve(&served, receive))?;
        Ok(Self { doors, thread: Some(thread) })
    }
}

impl Drop for Inbox {
    fn drop(&mut self) {
        // Connections that are queued can still be accepted.
        self.doors.iter().for_each(|door| _ = socket::shutdown(door.as_raw_fd(), Shutdown::Both));
        _ = self.thread.take().map(JoinHandle::join);
    }
}

struct Sender {
    stream: UnixStream,
    pid: u32,
    since: Instant,
}

fn serve([segments, missed, unfit]: &[UnixListener; 3], mut receive: impl FnMut(Arrival)) {
    let (mut senders, mut is_closing) = (Vec::<Sender>::new(), false);
    while !is_closing || !senders.is_empty() {
        let doors = [segments, missed, unfit].into_iter().filter(|_| !is_closing).map(AsFd::as_fd);
        let mut polled: Vec<_> = doors
            .chain(senders.iter().map(|s| s.stream.as_fd()))
            .map(|fd| PollFd::new(fd, PollFlags::POLLIN))
            .collect();
        // An interrupted poll only makes for an idle round.
        _ = poll(
            &mut polled,
            if senders.is_empty() { PollTimeout::NONE } else { PollTimeout::from(100_u8) },
        );
        is_closing = is_closing
            || polled[..3].iter().all(|door| {
                door.revents().is_some_and(|events| events.contains(PollFlags::POLLHUP))
            });

        let recover = |pid, why: &str, receive: &mut dyn FnMut(Arrival)| match segments_of(pid) {
            found if found.is_empty() => receive(Arrival::Missed { pid, why: why.to_owned() }),
            found => found.into_iter().for_each(|segment| receive(Arrival::Segment(segment))),
        };
        // Each is read as it is accepted, so that few descriptors are open at once.
        for sender in
            std::mem::take(&mut senders).into_iter().chain(std::iter::from_fn(|| accept(segments)))
        {
            match take_segment(&sender) {
                Ok(Some(segment)) => receive(Arrival::Segment(segment)),
                Err(error)
                    if error.downcast_ref() == Some(&Errno::EAGAIN)
                        && sender.since.elapsed() < SENDER_PATIENCE =>
                {
                    senders.push(sender)
                }
                Err(error) => recover(sender.pid, &format!("{error:#}"), &mut receive),
                Ok(None) => recover(sender.pid, "it handed over no segment", &mut receive),
            }
        }
        while let Some(Sender { pid, .. }) = accept(unfit) {
            let why = "it has no room for the rings; try a smaller --buffer-size, a higher `ulimit -v` or `ulimit -f`, or more space in UST_SHM_DIR";
            receive(Arrival::Missed { pid, why: why.to_owned() });
        }
        while let Some(sender) = accept(missed) {
            recover(
                sender.pid,
                "it came and went while the consumer was too busy to answer",
                &mut receive,
            );
        }
    }
}

/// Only root records other users' processes, such as a server's workers.
fn accept(door: &UnixListener) -> Option<Sender> {
    loop {
        let stream = match door.accept() {
            Ok((stream, _)) => stream,
            Err(error) => {
                if error.raw_os_error() == Some(libc::EMFILE) {
                    std::thread::sleep(Duration::from_millis(10));
                }
                return None;
            }
        };
        let (peer, us) =
            (socket::getsockopt(&stream, sockopt::PeerCredentials).ok()?, nix::unistd::geteuid());
        if us.is_root() || us.as_raw() == peer.uid() {
            return Some(Sender { stream, pid: peer.pid() as u32, since: Instant::now() });
        }
    }
}

fn take_segment(sender: &Sender) -> Result<Option<Segment>> {
    let (mut byte, mut space) = ([0], nix::cmsg_space!([RawFd; 2]));
    let (mut data, flags) =
        ([IoSliceMut::new(&mut byte)], MsgFlags::MSG_DONTWAIT | MsgFlags::MSG_CMSG_CLOEXEC);
    let message =
        socket::recvmsg::<()>(sender.stream.as_raw_fd(), &mut data, Some(&mut space), flags)?;
    let mut files = Vec::new();
    for control in message.cmsgs()? {
        if let ControlMessageOwned::ScmRights(numbers) = control {
            // SAFETY: the kernel has just made these descriptors, for this process alone.
            files.extend(
                numbers
                    .into_iter()
                    .map(|number| File::from(unsafe { OwnedFd::from_raw_fd(number) })),
            );
        }
    }
    let mut files = files.into_iter();
    let Some(file) =
        files.next().filter(|file| file.metadata().is_ok_and(|metadata| metadata.is_file()))
    else {
        return Ok(None);
    };
    // It is opened anew: the program's own open file holds the lock that says it is alive.
    Segment::open(&ust_control::procfs::own_descriptor(&file), Some(sender.pid), |_| files.next())
}
