//! The inbox's socket in the file system, for descendants in other network namespaces.

use std::fs;
use std::io::ErrorKind;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::FileTypeExt;
use std::os::unix::net::UnixDatagram;
use std::path::{Path, PathBuf};

use nix::fcntl::AT_FDCWD;
use nix::sys::socket::UnixAddr;
use nix::sys::stat::{FchmodatFlags, Mode, fchmodat};
use ust_abi::inbox::SocketPath;
use ust_abi::spec::Spec;
use ust_consumerd::door::Door;
use ust_consumerd::inbox;
use uuid::Uuid;

const PREFIX: &str = ".ust-inbox-";

/// Dropping it removes the file.
pub struct SocketFile(PathBuf);

impl SocketFile {
    /// Names the socket in the spec. Without one, a child that cannot reach the inbox is reported.
    pub fn create(spec: &mut Spec) -> Option<(Self, Door)> {
        let folder = std::env::temp_dir();
        remove_stale(&folder);
        let key = Uuid::from_bytes(spec.settings.inbox.key);
        let path = folder.join(format!("{PREFIX}{}", key.simple()));
        let in_spec = SocketPath::new(path.as_os_str().as_bytes().iter().copied())?;
        let door = inbox::listen(&UnixAddr::new(&path).ok()?).ok()?;
        let file = Self(path);
        // The inbox judges each process that comes, as it does at its abstract name.
        let for_all = Mode::from_bits_truncate(0o666);
        fchmodat(AT_FDCWD, &file.0, for_all, FchmodatFlags::NoFollowSymlink).ok()?;
        spec.inbox_path = Some(in_spec);
        Some((file, door))
    }
}

impl Drop for SocketFile {
    fn drop(&mut self) {
        // If it stays, a later recording removes it.
        _ = fs::remove_file(&self.0);
    }
}

/// Removes the sockets that killed recorders have left in `folder`, and that this user may remove.
pub fn remove_stale(folder: &Path) {
    for entry in fs::read_dir(folder).into_iter().flatten().flatten() {
        // A socket that is in use answers that it is of another type, and never hears of this.
        let is_stale = || {
            let connected = UnixDatagram::unbound().and_then(|probe| probe.connect(entry.path()));
            connected.is_err_and(|error| error.kind() == ErrorKind::ConnectionRefused)
        };
        if entry.file_name().as_bytes().starts_with(PREFIX.as_bytes())
            && entry.file_type().is_ok_and(|kind| kind.is_socket())
            && is_stale()
        {
            _ = fs::remove_file(entry.path());
        }
    }
}
