//! Where a daemon is, and who may talk to it.

use std::ffi::{OsStr, OsString};
use std::io::{self, ErrorKind};
use std::os::linux::net::SocketAddrExt;
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::os::unix::fs::{FileTypeExt, PermissionsExt};
use std::os::unix::net::{SocketAddr, UnixStream};
use std::path::Path;
use std::{fmt, fs};

use anyhow::{Context, Result, bail};
use nix::sys::socket::{Backlog, UnixAddr, getsockopt, sockopt};
use nix::unistd::geteuid;
use ust_abi::inbox::{self, Inbox};

use crate::door::Door;

/// A path, or `@` and an abstract name. `None` is the user's default: an abstract name, on which a
/// shell and a service agree whatever their `/tmp` and environment are.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Socket(Option<OsString>);

impl Socket {
    /// The one given, or else `UST_DAEMON_SOCKET`, or else the default.
    pub fn choose(given: Option<&OsStr>) -> Self {
        let chosen = given.map(OsStr::to_owned).or_else(|| std::env::var_os("UST_DAEMON_SOCKET"));
        Self(
            chosen
                .filter(|name| !name.is_empty())
                .map(|name| OsString::from_vec(inbox::socket_name(&name))),
        )
    }

    /// What [`Socket::unless_default`] gave.
    pub fn exactly(name: Option<OsString>) -> Self {
        Self(name)
    }

    pub fn unless_default(&self) -> Option<&OsStr> {
        self.0.as_deref()
    }

    pub fn name(&self) -> OsString {
        self.0.clone().unwrap_or_else(|| format!("@ust-consumerd-{}", geteuid()).into())
    }

    pub fn inbox(&self) -> Inbox {
        Inbox::of_daemon(geteuid().as_raw(), self.0.as_deref().map(OsStr::as_bytes))
    }

    fn path(&self) -> Option<&Path> {
        self.0.as_deref().filter(|name| !name.as_bytes().starts_with(b"@")).map(Path::new)
    }

    fn address(&self) -> io::Result<SocketAddr> {
        match self.path() {
            Some(path) => SocketAddr::from_pathname(path),
            None => SocketAddr::from_abstract_name(&self.name().as_bytes()[1..]),
        }
    }

    /// `None` if no daemon is there.
    pub fn connect(&self) -> Result<Option<UnixStream>> {
        let stream = match self.address().and_then(|address| UnixStream::connect_addr(&address)) {
            Err(error)
                if matches!(error.kind(), ErrorKind::NotFound | ErrorKind::ConnectionRefused) =>
            {
                return Ok(None);
            }
            stream => stream.with_context(|| format!("cannot reach the daemon at {self}"))?,
        };
        match stranger(&stream) {
            Some(uid) if !geteuid().is_root() || self.0.is_none() => {
                bail!("the socket {self} belongs to another user (uid {uid}); choose one with -s")
            }
            _ => Ok(Some(stream)),
        }
    }

    /// The caller holds the daemon's inbox, so a socket file that nobody answers is stale.
    pub fn listen(&self) -> Result<Door> {
        if self.connect()?.is_some() {
            bail!("a daemon is already running at {self}");
        }
        self.remove();
        let address = match self.path() {
            Some(path) => UnixAddr::new(path),
            None => UnixAddr::new_abstract(&self.name().as_bytes()[1..]),
        };
        let door = address
            .and_then(|address| Door::open(&address, Backlog::MAXCONN))
            .with_context(|| format!("cannot listen at {self}"))?;
        if let Some(path) = self.path() {
            fs::set_permissions(path, fs::Permissions::from_mode(0o600))?;
        }
        Ok(door)
    }

    pub fn remove(&self) {
        let is_socket = |path: &&Path| {
            fs::symlink_metadata(path).is_ok_and(|file| file.file_type().is_socket())
        };
        // If it stays, the next daemon removes it.
        _ = self.path().filter(is_socket).map(fs::remove_file);
    }
}

impl fmt::Display for Socket {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:?}", self.name())
    }
}

/// The peer's uid, unless that is ours or root's.
pub fn stranger(stream: &UnixStream) -> Option<u32> {
    let uid = getsockopt(stream, sockopt::PeerCredentials).map_or(u32::MAX, |peer| peer.uid());
    Some(uid).filter(|&uid| uid != 0 && uid != geteuid().as_raw())
}
