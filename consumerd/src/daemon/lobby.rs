//! Sorts those who connect to the daemon's socket by their first byte: commands, and new processes
//! that cannot reach the inbox from their network namespace.

use std::os::fd::{AsFd, AsRawFd, BorrowedFd};
use std::os::unix::net::UnixStream;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use anyhow::Result;
use nix::errno::Errno;
use nix::sys::epoll::{Epoll, EpollCreateFlags, EpollEvent, EpollFlags};
use nix::sys::socket::{MsgFlags, recv};

use crate::door::Door;
use crate::inbox::{Reception, begins_handoff};
use crate::lock;

/// The daemon hangs up on a visitor that is silent for this long.
const LONGEST_SILENCE: Duration = Duration::from_secs(5);

pub struct Lobby {
    door: Door,
    inbox: Arc<Reception>,
    /// They have been accepted, and are silent or wait for [`Lobby::serve`].
    visitors: Mutex<Vec<Visitor>>,
    /// An epoll set of the listening socket and each visitor's connection.
    readable: Epoll,
}

struct Visitor {
    stream: UnixStream,
    since: Instant,
}

enum Purpose {
    /// The visitor has sent nothing yet.
    Unknown,
    /// A new process hands over its segment.
    Handoff,
    /// Or anything else that is no handoff, which fails when it is read as a command.
    Command,
}

fn purpose_of(stream: &UnixStream) -> Purpose {
    let mut byte = [0];
    match recv(stream.as_raw_fd(), &mut byte, MsgFlags::MSG_DONTWAIT | MsgFlags::MSG_PEEK) {
        Err(Errno::EAGAIN) => Purpose::Unknown,
        Ok(1) if begins_handoff(byte[0]) => Purpose::Handoff,
        _ => Purpose::Command,
    }
}

impl Lobby {
    pub fn new(door: Door, inbox: Arc<Reception>) -> Result<Self> {
        let readable = Epoll::new(EpollCreateFlags::EPOLL_CLOEXEC)?;
        readable.add(&door, EpollEvent::new(EpollFlags::EPOLLIN, 0))?;
        Ok(Self { door, inbox, visitors: Mutex::default(), readable })
    }

    /// Receives the processes and passes the commands to `answer`, in the order in which they came.
    pub fn serve(&self, answer: impl Fn(UnixStream)) {
        self.sort(Some(&answer));
    }

    /// Receives every process that has sent its segment so far, here or to the inbox.
    pub fn catch_up(&self) {
        self.sort(None);
        self.inbox.catch_up();
    }

    /// Turns new visitors away, receives the processes that are here, and hangs up on the rest.
    pub fn close(&self) {
        self.door.shut();
        self.sort(None);
        lock(&self.visitors).clear();
    }

    /// Without `answer`, commands go on waiting.
    fn sort(&self, answer: Option<&dyn Fn(UnixStream)>) {
        let mut visitors = lock(&self.visitors);
        let earlier = std::mem::take(&mut *visitors);
        // This fails only for one that is not in the set.
        earlier.iter().for_each(|visitor| _ = self.readable.delete(&visitor.stream));
        let queued =
            self.door.accept_queued().map(|stream| Visitor { stream, since: Instant::now() });
        // Each is sorted as it is accepted, so that few descriptors are open at once.
        for visitor in earlier.into_iter().chain(queued) {
            match (purpose_of(&visitor.stream), answer) {
                (Purpose::Handoff, _) => self.inbox.admit(visitor.stream),
                (Purpose::Command, Some(answer)) => answer(visitor.stream),
                (Purpose::Unknown, _) if visitor.since.elapsed() >= LONGEST_SILENCE => {}
                _ => {
                    // One that is not in the set is still sorted at the daemon's next tick.
                    _ = self.readable.add(&visitor.stream, EpollEvent::new(EpollFlags::EPOLLIN, 0));
                    visitors.push(visitor);
                }
            }
        }
    }
}

/// It is readable when [`Lobby::serve`] has work to do.
impl AsFd for Lobby {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.readable.0.as_fd()
    }
}
