//! Names a socket by its peer, from the tables in `/proc/PID/net`.

use std::collections::HashMap;
use std::net::{IpAddr, SocketAddr};

use crate::kernel;

/// The tables of a busy host take long to read, so that gets one part in this many of our time.
const TIME_SHARE: u64 = 50;
const MAX_KNOWN: usize = 1 << 16;

#[derive(Default)]
pub struct Sockets {
    /// By inode.
    known: HashMap<u64, Option<String>>,
    next_reading: u64,
}

impl Sockets {
    /// Such as `tcp 127.0.0.1:6379`, for a socket of thread `tid`.
    pub fn describe(&mut self, tid: u32, inode: u64) -> Option<&str> {
        let began = kernel::now();
        if !self.known.contains_key(&inode) && began >= self.next_reading {
            if self.known.len() >= MAX_KNOWN {
                self.known.clear();
            }
            self.known.insert(inode, find(tid, inode));
            self.next_reading = began + (kernel::now() - began) * TIME_SHARE;
        }
        self.known.get(&inode)?.as_deref()
    }
}

fn find(tid: u32, inode: u64) -> Option<String> {
    ["unix", "tcp", "tcp6", "udp", "udp6"].into_iter().find_map(|table| {
        let lines = std::fs::read(format!("/proc/{tid}/net/{table}")).ok()?;
        String::from_utf8_lossy(&lines).lines().find_map(|line| describe(table, line, inode))
    })
}

/// `None` unless the line is of this socket.
fn describe(table: &str, line: &str, inode: u64) -> Option<String> {
    let words = Vec::from_iter(line.split_whitespace());
    let is_it = |column: usize| words.get(column).is_some_and(|word| word.parse() == Ok(inode));
    if table == "unix" {
        return is_it(6).then(|| [&["unix socket"], &words[7..]].concat().join(" "));
    }
    let protocol = is_it(9).then_some(table.trim_end_matches('6'))?;
    Some(match (address(words[1])?, address(words[2])?) {
        (own, peer) if peer.port() == 0 => format!("{protocol} socket at {own}"),
        (_, peer) => format!("{protocol} {peer}"),
    })
}

/// The kernel prints an address as 32-bit numbers in its own byte order.
fn address(text: &str) -> Option<SocketAddr> {
    let (host, port) = text.split_once(':')?;
    let word = |at| u32::from_str_radix(host.get(at..at + 8)?, 16).ok().map(u32::to_ne_bytes);
    let bytes = (0..host.len()).step_by(8).map(word).collect::<Option<Vec<_>>>()?.concat();
    let ip = match <[u8; 4]>::try_from(&*bytes) {
        Ok(four) => IpAddr::from(four),
        Err(_) => IpAddr::from(<[u8; 16]>::try_from(bytes).ok()?).to_canonical(),
    };
    Some(SocketAddr::new(ip, u16::from_str_radix(port, 16).ok()?))
}

#[cfg(test)]
mod tests {
    use std::net::{TcpListener, TcpStream};
    use std::os::fd::AsFd;

    use super::*;

    #[test]
    fn a_connection_is_named_by_its_peer_and_a_listener_by_its_own_address() {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let address = listener.local_addr().unwrap();
        let stream = TcpStream::connect(address).unwrap();
        let name = |fd| find(std::process::id(), nix::sys::stat::fstat(fd).unwrap().st_ino);
        assert_eq!(name(stream.as_fd()), Some(format!("tcp {address}")));
        assert_eq!(name(listener.as_fd()), Some(format!("tcp socket at {address}")));
        let mapped = super::address("0000000000000000FFFF00000100007F:0050");
        assert_eq!(mapped, "127.0.0.1:80".parse().ok());
    }
}
