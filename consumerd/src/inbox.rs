//! Receives the segments that new processes hand over.

use std::fs::File;
use std::io::IoSliceMut;
use std::os::fd::{AsFd, AsRawFd, FromRawFd, OwnedFd, RawFd};
use std::os::unix::net::UnixStream;
use std::sync::{Arc, Mutex};
use std::thread::JoinHandle;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use nix::errno::Errno;
use nix::poll::{PollFd, PollFlags, PollTimeout, poll};
use nix::sys::socket::{self, Backlog, ControlMessageOwned, MsgFlags, UnixAddr, sockopt};
use ust_abi::inbox::{self, Endpoint, FIRST_SLOT_BYTE, UNFIT_BYTE};
use ust_control::{Segment, segments_of};

use crate::door::Door;
use crate::lock;

const SEGMENTS_BACKLOG: i32 = 64;
/// A process sends at once after it connects, unless it is stopped in between.
const SENDER_PATIENCE: Duration = Duration::from_secs(2);
const UNFIT: &str = "it has no room for the rings; try a smaller --buffer-size, a higher `ulimit -v` or `ulimit -f`, or more space in UST_SHM_DIR";

/// A process that has come to the inbox.
pub struct Arrival {
    pub pid: u32,
    /// Its user when it connected, by the kernel's word.
    pub uid: u32,
    /// The slot of the trace that it has come for, if it says.
    pub slot: Option<usize>,
    /// Or why the segment did not come.
    pub segment: Result<Segment, String>,
}

/// Dropping it closes it, and gives up its name.
pub struct Inbox {
    reception: Arc<Reception>,
    thread: Option<JoinHandle<()>>,
}

/// The part of an inbox that any thread may use.
pub struct Reception {
    doors: Vec<(Endpoint, Door)>,
    desk: Mutex<Desk>,
}

struct Desk {
    /// They have connected, and have yet to send.
    waiting: Vec<Sender>,
    receive: Box<dyn FnMut(Arrival) + Send>,
}

struct Sender {
    stream: UnixStream,
    pid: u32,
    uid: u32,
    since: Instant,
}

/// What a sender has sent.
enum Message {
    Segment(Box<Segment>, Option<usize>),
    Unfit,
    Nothing,
}

/// A socket that takes segments, with a short backlog.
pub fn listen(address: &UnixAddr) -> nix::Result<Door> {
    Door::open(address, Backlog::new(SEGMENTS_BACKLOG)?)
}

impl Inbox {
    /// `in_file_system` is a socket from [`listen`], at the spec's `inbox_path`.
    pub fn open(
        address: inbox::Inbox,
        in_file_system: Option<Door>,
        receive: impl FnMut(Arrival) + Send + 'static,
    ) -> Result<Self> {
        let name = |endpoint| UnixAddr::new_abstract(&address.address(endpoint));
        let segments = listen(&name(Endpoint::Segments)?);
        let mut doors =
            vec![(Endpoint::Segments, segments.context("cannot listen for new processes")?)];
        doors.extend(in_file_system.map(|door| (Endpoint::Segments, door)));
        for endpoint in [Endpoint::Unfit, Endpoint::Missed] {
            doors.push((endpoint, Door::open(&name(endpoint)?, Backlog::MAXCONN)?));
        }
        let desk = Mutex::new(Desk { waiting: Vec::new(), receive: Box::new(receive) });
        let reception = Arc::new(Reception { doors, desk });
        let served = Arc::clone(&reception);
        let thread =
            std::thread::Builder::new().name("inbox".into()).spawn(move || served.serve())?;
        Ok(Self { reception, thread: Some(thread) })
    }

    pub fn reception(&self) -> &Arc<Reception> {
        &self.reception
    }

    /// Turns new processes away, and waits until those already at the door are in.
    pub fn close(&mut self) {
        self.reception.doors.iter().for_each(|(_, door)| door.shut());
        _ = self.thread.take().map(JoinHandle::join);
    }
}

impl Drop for Inbox {
    fn drop(&mut self) {
        self.close();
    }
}

impl Reception {
    fn serve(&self) {
        loop {
            let mut polled: Vec<_> = self
                .doors
                .iter()
                .map(|(_, door)| PollFd::new(door.as_fd(), PollFlags::POLLIN))
                .collect();
            // It rarely happens that a sender has connected and not sent, so those are not polled.
            let is_anyone_waiting = !lock(&self.desk).waiting.is_empty();
            // An interrupted poll only makes for an idle round.
            _ = poll(&mut polled, if is_anyone_waiting { 1_u8.into() } else { PollTimeout::NONE });
            let is_shut = |door: &PollFd<'_>| {
                door.revents().is_some_and(|it| it.contains(PollFlags::POLLHUP))
            };
            let is_closing = polled.iter().all(is_shut);
            self.take_all();
            if is_closing {
                return self.catch_up();
            }
        }
    }

    /// Returns once every process that has connected so far has been received.
    pub fn catch_up(&self) {
        self.take_all();
        // Those that connect later are not waited for, since there may be no end of them.
        let accepted = Instant::now();
        while lock(&self.desk).waiting.iter().any(|sender| sender.since <= accepted) {
            std::thread::sleep(Duration::from_millis(1));
            self.take_all();
        }
    }

    /// Receives a process that has connected to another socket of ours, and has sent its byte.
    pub fn admit(&self, stream: UnixStream) {
        if let Some(sender) = Sender::new(stream) {
            lock(&self.desk).hear(sender);
        }
    }

    fn take_all(&self) {
        let mut desk = lock(&self.desk);
        for sender in std::mem::take(&mut desk.waiting) {
            desk.hear(sender);
        }
        // Each is heard as it is accepted, so that few descriptors are open at once.
        for (endpoint, door) in &self.doors {
            for sender in door.accept_queued().filter_map(Sender::new) {
                match endpoint {
                    Endpoint::Segments => desk.hear(sender),
                    Endpoint::Unfit => desk.deliver(&sender, None, Err(UNFIT.to_owned())),
                    Endpoint::Missed => desk.look_up(
                        &sender,
                        "it came and went while the consumer was too busy to answer",
                    ),
                }
            }
        }
    }
}

impl Desk {
    /// The connection stays open until the sender has been received, since it may be waiting for that.
    fn hear(&mut self, sender: Sender) {
        match read_message(&sender) {
            Ok(Message::Segment(segment, slot)) => self.deliver(&sender, slot, Ok(*segment)),
            Ok(Message::Unfit) => self.deliver(&sender, None, Err(UNFIT.to_owned())),
            Ok(Message::Nothing) => self.look_up(&sender, "it handed over no segment"),
            Err(error)
                if error.downcast_ref() == Some(&Errno::EAGAIN)
                    && sender.since.elapsed() < SENDER_PATIENCE =>
            {
                self.waiting.push(sender)
            }
            Err(error) => self.look_up(&sender, &format!("{error:#}")),
        }
    }

    /// Finds the sender's segments through `/proc`, or else says `why` they did not come.
    fn look_up(&mut self, sender: &Sender, why: &str) {
        let found = segments_of(sender.pid);
        if found.is_empty() {
            self.deliver(sender, None, Err(why.to_owned()));
        }
        found.into_iter().for_each(|segment| self.deliver(sender, None, Ok(segment)));
    }

    fn deliver(&mut self, sender: &Sender, slot: Option<usize>, segment: Result<Segment, String>) {
        let segment = segment.map(|segment| segment.sent_by(sender.uid));
        (self.receive)(Arrival { pid: sender.pid, uid: sender.uid, slot, segment });
    }
}

impl Sender {
    /// Only root records other users' processes, such as a server's workers.
    fn new(stream: UnixStream) -> Option<Self> {
        let peer = socket::getsockopt(&stream, sockopt::PeerCredentials).ok()?;
        let (pid, uid, us) = (peer.pid() as u32, peer.uid(), nix::unistd::geteuid());
        (us.is_root() || us.as_raw() == uid).then(|| Self {
            stream,
            pid,
            uid,
            since: Instant::now(),
        })
    }
}

/// Whether this is the first byte that a new process sends.
pub fn begins_handoff(byte: u8) -> bool {
    byte == UNFIT_BYTE || slot_of(byte).is_some()
}

fn slot_of(byte: u8) -> Option<usize> {
    byte.checked_sub(FIRST_SLOT_BYTE)
        .map(usize::from)
        .filter(|&slot| slot < ust_abi::limits::TRACES)
}

fn read_message(sender: &Sender) -> Result<Message> {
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
        return Ok(if byte[0] == UNFIT_BYTE { Message::Unfit } else { Message::Nothing });
    };
    // It is opened anew: the program's own open file holds the lock that says it is alive.
    let path = ust_control::procfs::own_descriptor(&file);
    let segment = Segment::open(&path, Some(sender.pid), |_| files.next())?;
    Ok(segment
        .map_or(Message::Nothing, |segment| Message::Segment(segment.into(), slot_of(byte[0]))))
}
