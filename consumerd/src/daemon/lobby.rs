//! Sorts those who connect to the daemon's socket by their first byte: commands, and new processes
//! that cannot reach the inbox from their network namespace.

use std::os::fd::{AsFd, BorrowedFd};
use std::os::unix::net::UnixStream;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use anyhow::Result;
use nix::sys::epoll::{Epoll, EpollCreateFlags, EpollEvent, EpollFlags};

use crate::door::Door;
use crate::inbox::{Reception, is_handoff};
use crate::lock;

/// The daemon hangs up on a visitor that is silent for this long.
pub const PATIENCE: Duration = Duration::from_secs(5);

pub struct Lobby {
    door: Door,
    inbox: Arc<Reception>,
    /// They have been accepted, and are silent or have sent a command.
    visitors: Mutex<Vec<Visitor>>,
    /// Has the door and the visitors.
    readable: Epoll,
}

struct Visitor {
    stream: UnixStream,
    since: Instant,
}

impl Lobby {
    pub fn new(door: Door, inbox: Arc<Reception>) -> Result<Self> {
        let readable = Epoll::new(EpollCreateFlags::EPOLL_CLOEXEC)?;
        readable.add(&door, EpollEvent::new(EpollFlags::EPOLLIN, 0))?;
        Ok(Self { door, inbox, visitors: Mutex::default(), readable })
    }

    /// Gives the connections on which a command has come. Every process that came before one of
    /// them has been received.
    pub fn take_commands(&self) -> Vec<UnixStream> {
        let mut visitors = lock(&self.visitors);
        let commands = visitors.extract_if(.., |it| is_handoff(&it.stream) == Some(false));
        let commands = commands.map(|visitor| self.stop_watching(visitor)).collect();
        self.admit_processes(&mut visitors);
        commands
    }

    /// Receives every process that has sent its segment so far, here or to the inbox.
    pub fn catch_up(&self) {
        self.admit_processes(&mut lock(&self.visitors));
        self.inbox.catch_up();
    }

    /// Turns everyone away from now on, and receives the processes that are here already.
    pub fn close(&self) {
        self.door.shut();
        let mut visitors = lock(&self.visitors);
        self.admit_processes(&mut visitors);
        visitors.clear();
    }

    fn admit_processes(&self, visitors: &mut Vec<Visitor>) {
        let earlier = Vec::from_iter(visitors.drain(..));
        let earlier = earlier.into_iter().map(|it| (it.since, self.stop_watching(it)));
        // Each is sorted as it is accepted, so that few descriptors are open at once.
        for (since, stream) in earlier.chain(self.door.queued().map(|it| (Instant::now(), it))) {
            match is_handoff(&stream) {
                Some(true) => self.inbox.admit(stream),
                None if since.elapsed() >= PATIENCE => {}
                Some(false) | None => {
                    // One that is not watched is still looked at on the daemon's next tick.
                    _ = self.readable.add(&stream, EpollEvent::new(EpollFlags::EPOLLIN, 0));
                    visitors.push(Visitor { stream, since });
                }
            }
        }
    }

    fn stop_watching(&self, visitor: Visitor) -> UnixStream {
        // This fails only for one that was not watched.
        _ = self.readable.delete(&visitor.stream);
        visitor.stream
    }
}

/// It is readable when [`Lobby::take_commands`] has work to do.
impl AsFd for Lobby {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.readable.0.as_fd()
    }
}
