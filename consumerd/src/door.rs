//! A listening socket whose queue can be emptied without waiting.

use std::os::fd::{AsFd, AsRawFd, BorrowedFd};
use std::os::unix::net::{UnixListener, UnixStream};
use std::time::Duration;

use nix::sys::socket::{self, AddressFamily, Backlog, Shutdown, SockFlag, SockType, UnixAddr};

pub struct Door {
    listener: UnixListener,
    backlog: Backlog,
}

impl Door {
    pub fn open(address: &UnixAddr, backlog: Backlog) -> nix::Result<Self> {
        let flags = SockFlag::SOCK_CLOEXEC | SockFlag::SOCK_NONBLOCK;
        let socket = socket::socket(AddressFamily::Unix, SockType::Stream, flags, None)?;
        socket::bind(socket.as_raw_fd(), address)?;
        socket::listen(&socket, backlog)?;
        Ok(Self { listener: socket.into(), backlog })
    }

    /// Accepts all that are queued now. It ends after one full queue, however fast others come.
    pub fn accept_queued(&self) -> impl Iterator<Item = UnixStream> {
        // Linux queues one more than the backlog.
        std::iter::from_fn(|| self.accept()).take(i32::from(self.backlog) as usize + 1)
    }

    fn accept(&self) -> Option<UnixStream> {
        let accepted = self.listener.accept();
        if accepted.as_ref().is_err_and(|error| error.raw_os_error() == Some(libc::EMFILE)) {
            // The door stays readable, so whoever polls it would spin.
            std::thread::sleep(Duration::from_millis(10));
        }
        Some(accepted.ok()?.0)
    }

    /// Refuses new connections. Those that are queued can still be accepted.
    pub fn shut(&self) {
        // It cannot fail on a Unix socket.
        _ = socket::shutdown(self.listener.as_raw_fd(), Shutdown::Both);
    }
}

impl AsFd for Door {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.listener.as_fd()
    }
}
