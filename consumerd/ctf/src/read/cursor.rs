//! Steps through the events of one run of packets, around any damage.

use std::collections::VecDeque;
use std::fmt;
use std::fs::File;
use std::io::{self, ErrorKind};
use std::os::unix::fs::FileExt;
use std::path::PathBuf;

use zerocopy::{FromZeros, IntoBytes};

use super::trace::{Extent, Trace};
use crate::event::{Event, Frame};
use crate::packet::{HEAD_LEN, Head, MAGIC};

/// A part of a trace that could not be read.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Damage {
    pub path: PathBuf,
    pub offset: u64,
    pub what: String,
}

impl fmt::Display for Damage {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:?} is damaged at offset {}: {}", self.path, self.offset, self.what)
    }
}

/// What the cursors of a reader share.
#[derive(Debug, Default)]
pub(super) struct Log {
    pub damage: Vec<Damage>,
    pub bytes_read: u64,
}

#[derive(Debug)]
pub(super) struct Cursor {
    /// What is left, beginning with the present packet.
    extents: VecDeque<Extent>,
    trace: usize,
    head: Head,
    /// The present packet's length, or 0 before the first.
    packet_len: u64,
    events: Vec<u8>,
    frame: Frame,
}

impl Cursor {
    pub fn new(run: Vec<Extent>) -> Self {
        let (head, frame) = (Head::new_zeroed(), Frame::default());
        Self { extents: run.into(), trace: 0, head, packet_len: 0, events: Vec::new(), frame }
    }

    /// A rank that none of the run's events precedes. It costs no memory to learn.
    pub fn first_rank(&self, traces: &[Trace]) -> i64 {
        let peek = |extent: &Extent| {
            let head = read_head(&File::open(&extent.path).ok()?, extent).ok()?.0;
            Some(traces[extent.trace].shift.wrapping_add_unsigned(head.timestamp_begin.get()))
        };
        self.extents.front().and_then(peek).unwrap_or(i64::MIN)
    }

    #[inline]
    pub fn is_started(&self) -> bool {
        self.packet_len > 0
    }

    /// Moves to the next event, and gives its rank in the order of all traces.
    #[inline(always)]
    pub fn advance(&mut self, traces: &[Trace], log: &mut Log) -> Option<i64> {
        loop {
            let trace = &traces[self.trace];
            if let Some(frame) = self.frame.next(&self.events, &trace.shapes) {
                self.frame = frame;
                return Some(trace.shift.wrapping_add_unsigned(self.frame.ts));
            }
            self.next_packet(log)?;
        }
    }

    #[inline(always)]
    pub fn event<'a>(&'a self, traces: &'a [Trace]) -> Option<Event<'a>> {
        let trace = &traces[self.trace];
        Some(Event {
            ts: self.frame.ts,
            pid: self.head.vpid.get(),
            tid: self.frame.tid,
            cpu: self.head.cpu(),
            trace: self.trace,
            class: &trace.shapes[self.frame.class].as_ref()?.class,
            class_index: trace.first_class + self.frame.class,
            size: self.frame.size,
            body: &self.events[self.frame.body.clone()],
        })
    }

    #[cold]
    fn next_packet(&mut self, log: &mut Log) -> Option<()> {
        if let Some(extent) = self.extents.front_mut() {
            if self.frame.body.end < self.events.len() {
                let offset = extent.bytes.start + (HEAD_LEN + self.frame.body.end) as u64;
                let what = "the rest of this packet is not whole events".to_owned();
                log.damage.push(Damage { path: extent.path.to_path_buf(), offset, what });
            }
            extent.bytes.start += self.packet_len;
        }
        while let Some(mut extent) = self.extents.pop_front() {
            if extent.bytes.is_empty() {
                continue;
            }
            match self.load(&mut extent, log) {
                Ok(()) => {
                    self.extents.push_front(extent);
                    return Some(());
                }
                // A trace of bounded size loses its oldest files while it is being read.
                Err(error) if error.kind() == ErrorKind::NotFound => {}
                Err(error) => {
                    let (path, offset) = (extent.path.to_path_buf(), extent.bytes.start);
                    log.damage.push(Damage { path, offset, what: error.to_string() });
                    if let Some(next) = find_packet(&extent) {
                        extent.bytes.start = next;
                        self.extents.push_front(extent);
                    }
                }
            }
        }
        self.events = Vec::new();
        None
    }

    /// Reads the packet at the front of `extent`. The file is opened anew each time, so a trace
    /// may have more streams than a process has descriptors.
    fn load(&mut self, extent: &mut Extent, log: &mut Log) -> io::Result<()> {
        let file = File::open(&extent.path)?;
        let (head, mut len) = read_head(&file, extent)?;
        if len > extent.bytes.end - extent.bytes.start {
            len = extent.bytes.end - extent.bytes.start;
            let (path, what) = (extent.path.to_path_buf(), "the file is cut short".to_owned());
            log.damage.push(Damage { path, offset: extent.bytes.end, what });
        }
        self.events.resize(len as usize - HEAD_LEN, 0);
        file.read_exact_at(&mut self.events, extent.bytes.start + HEAD_LEN as u64)?;
        self.frame = Frame::start(head.timestamp_begin.get());
        (self.trace, self.head, self.packet_len) = (extent.trace, head, len);
        log.bytes_read += len;
        Ok(())
    }
}

fn read_head(file: &File, extent: &Extent) -> io::Result<(Head, u64)> {
    if extent.bytes.end - extent.bytes.start < HEAD_LEN as u64 {
        return Err(io::Error::other("the file is cut short"));
    }
    let mut head = Head::new_zeroed();
    file.read_exact_at(head.as_mut_bytes(), extent.bytes.start)?;
    Ok((head, head.checked_len().map_err(io::Error::other)?))
}

/// The next place after the front of `extent` where a packet seems to begin.
fn find_packet(extent: &Extent) -> Option<u64> {
    const WINDOW: u64 = 64 << 10;
    let file = File::open(&extent.path).ok()?;
    let magic = MAGIC.to_le_bytes();
    let mut window = vec![0; WINDOW as usize + magic.len() - 1];
    (extent.bytes.start + 1..extent.bytes.end).step_by(WINDOW as usize).find_map(|start| {
        let len = file.read_at(&mut window, start).ok()?;
        let places = memchr::memmem::find_iter(&window[..len], &magic).map(|at| start + at as u64);
        places.take_while(|&at| at < extent.bytes.end).find(|&at| {
            read_head(&file, &Extent { bytes: at..extent.bytes.end, ..extent.clone() }).is_ok()
        })
    })
}
