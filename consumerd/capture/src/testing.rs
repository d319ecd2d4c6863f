//! A segment that the test writes to itself, and a sink that remembers what it is given.

use std::fs::File;
use std::ops::Range;
use std::os::unix::fs::{FileExt, MetadataExt};
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Mutex};

use ust_abi::area::Miss;
use ust_abi::catalog::{Field, Kind, Scalar, Site};
use ust_abi::record::Header;
use ust_abi::ring::{Checksum, Reservation, WhenFull};
use ust_abi::segment::{self, CATALOG_START, Identity};
use ust_abi::spec::{Anchor, Clock, Mode, Settings, Shape, Spec, State};
use ust_control::{Segment, procfs};
use ust_ctf::account::{Account, Update};
use ust_ctf::journal::Entry;
use ust_ctf::{Classes, Decoder, Packet, Sink, Source};
use zerocopy::{FromZeros, IntoBytes};

use crate::clock::{Rate, Start};
use crate::timeline::Clocks;
use crate::{Rings, Saver, Snapshot, Tables, Timeline, clock};

/// The header, the time and one field.
const RECORD_WORDS: usize = 3;

pub const SECOND: u64 = 1_000_000_000;

/// Clocks that move only when the test says so. At first there are two ticks in a nanosecond.
#[derive(Clone)]
pub struct Simulated(Arc<Mutex<(Anchor, u64)>>);

impl Simulated {
    /// The machine has been up for 1,000 seconds.
    pub fn start() -> (Self, Timeline) {
        let anchor = Anchor { ticks: 2000 * SECOND, ns: 1000 * SECOND };
        let clocks = Self(Arc::new(Mutex::new((anchor, 2))));
        clocks.run(1000);
        let timeline = clocks.timeline_since(anchor);
        (clocks, timeline)
    }

    /// That of a consumer that begins now.
    pub fn timeline_since(&self, anchor: Anchor) -> Timeline {
        Timeline::with_clocks(
            Start { anchor, epoch_offset_ns: clock::epoch_offset() },
            self.clone(),
        )
    }

    pub fn advance(&self, ticks: u64, ns: u64) {
        let (now, _) = &mut *self.0.lock().unwrap();
        *now = Anchor { ticks: now.ticks + ticks, ns: now.ns + ns };
    }

    pub fn run(&self, ns: u64) {
        let ticks_per_ns = self.0.lock().unwrap().1;
        self.advance(ns * ticks_per_ns, ns);
    }

    pub fn jump(&self, ticks: u64, ticks_per_ns: u64) {
        let state = &mut *self.0.lock().unwrap();
        *state = (Anchor { ticks, ..state.0 }, ticks_per_ns);
    }
}

impl Clocks for Simulated {
    fn anchor(&self) -> Anchor {
        self.0.lock().unwrap().0
    }

    fn measure(&self) -> (Anchor, Rate) {
        let (now, ticks) = *self.0.lock().unwrap();
        (now, Rate::between(Anchor::default(), Anchor { ticks, ns: 1 }).unwrap())
    }
}

/// A program with one marker, `test/number`, and one portable ring in use.
pub struct Program {
    file: File,
    /// Holds the lock that says that the program is alive.
    owner: Mutex<Option<File>>,
    pub rings: Arc<Rings>,
    pub tables: Tables,
}

impl Program {
    pub fn new(mode: Mode, ring_bytes: u64) -> Self {
        Self::with_clock(mode, ring_bytes, Clock::Monotonic)
    }

    pub fn with_clock(mode: Mode, ring_bytes: u64, clock: Clock) -> Self {
        let file = tempfile::tempfile_in("/dev/shm").unwrap();
        file.set_len(1 << 30).unwrap();
        let identity = Identity {
            magic: segment::MAGIC,
            byte_order: segment::BYTE_ORDER,
            abi_version: segment::ABI_VERSION,
            pointer_bits: 64,
            reads_tsc: 1,
            // No process has this id, so no thread can be in the middle of a write.
            pid: i32::MAX as u32,
            ..Identity::new_zeroed()
        };
        file.write_all_at(identity.as_bytes(), 0).unwrap();
        let path = procfs::own_descriptor(&file);
        let owner = File::options().read(true).write(true).open(&path).unwrap();
        let (l_type, l_start) = (nix::libc::F_WRLCK as _, segment::OWNER_LOCK as _);
        let lock = nix::libc::flock { l_type, l_whence: 0, l_start, l_len: 1, l_pid: 0 };
        nix::fcntl::fcntl(&owner, nix::fcntl::FcntlArg::F_OFD_SETLK(&lock)).unwrap();

        let segment = Segment::open(&path, None, |_| None).unwrap().unwrap();
        let field = Field::new("n".into(), Kind::Scalar(Scalar::U64));
        let site = Site { name: "test/number".into(), fields: vec![field], ..Site::default() };
        file.write_all_at(&site.encode(), CATALOG_START).unwrap();
        segment.base().publish_catalog(site.encode().len());

        let mut settings = Settings::new([0; 16], 1);
        settings.lanes[0] = Shape::of_ring(ring_bytes);
        (settings.anchor, settings.epoch_offset_ns) = (clock::anchor(), clock::epoch_offset());
        settings.set_clock(clock);
        settings.set_mode(mode);
        settings.set_state(State::Running);
        let create = |spec: &mut Option<Spec>| {
            *spec = Some(Spec { settings, name: "t".into(), ..Spec::default() });
            Ok(())
        };
        segment.edit("t", create).unwrap();
        let trace = segment.trace_named("t").unwrap();
        let rings = Rings::new(Arc::new(segment), trace.slot, &trace.spec.settings).unwrap();
        let tables = Tables::new(&Default::default(), Arc::default(), Timeline::of(&settings));
        Self { file, owner: Mutex::new(Some(owner)), rings: Arc::new(rings), tables }
    }

    /// `None` if the ring is full, and the hit has been counted.
    pub fn reserve(&self) -> Option<Reservation<'_>> {
        let overwrites = self.rings.settings().mode() == Mode::Overwrite;
        let when_full = if overwrites { WhenFull::Overwrite } else { WhenFull::Refuse };
        let reserved =
            self.rings.ring(0).reserve(RECORD_WORDS, when_full, |_| true, drop, clock::now);
        reserved.inspect_err(|_| _ = self.rings.area().count(0, 0, Miss::Dropped)).ok()
    }

    pub fn commit(reservation: Reservation<'_>, number: u64) {
        let words = [Header::of_words(RECORD_WORDS).0, reservation.time, number];
        reservation.words.iter().zip(words).for_each(|(place, word)| place.set(word));
        reservation.commit(Checksum::of(&words));
    }

    pub fn emit(&self, numbers: Range<u64>) {
        for number in numbers {
            if let Some(reservation) = self.reserve() {
                Self::commit(reservation, number);
            }
        }
    }

    /// Writes one record to a ring that has room, with this reading of the clock.
    pub fn emit_at(&self, ring: usize, reading: u64, number: u64) {
        let ring = self.rings.ring(ring);
        let reserved = ring.reserve(RECORD_WORDS, WhenFull::Overwrite, |_| true, drop, || reading);
        Self::commit(reserved.unwrap(), number);
    }

    pub fn save(&self, snapshot: Snapshot, sink: &Collected) -> u64 {
        Saver::of_snapshot(Arc::clone(&self.rings), &self.tables, snapshot).run(sink)
    }

    pub fn exit(&self) {
        *self.owner.lock().unwrap() = None;
    }

    /// The memory behind the segment.
    pub fn allocated_bytes(&self) -> u64 {
        self.file.metadata().unwrap().blocks() * 512
    }
}

pub struct Collected {
    classes: Arc<Classes>,
    numbers: Mutex<Vec<u64>>,
    times: Mutex<Vec<u64>>,
    updates: Mutex<Vec<Update>>,
    pub is_full: AtomicBool,
}

impl Collected {
    pub fn new(program: &Program) -> Self {
        let (numbers, times, updates, is_full) = Default::default();
        Self { classes: Arc::clone(&program.tables.classes), numbers, times, updates, is_full }
    }

    pub fn numbers(&self) -> Vec<u64> {
        self.numbers.lock().unwrap().clone()
    }

    pub fn times(&self) -> Vec<u64> {
        self.times.lock().unwrap().clone()
    }

    fn whole_account(&self) -> Account {
        let mut account = Account::default();
        self.updates.lock().unwrap().iter().for_each(|update| account.apply(update.clone()));
        account
    }

    pub fn dropped(&self) -> u64 {
        self.whole_account().dropped()
    }

    pub fn overwritten(&self) -> u64 {
        let events = |update: &Update| match update {
            Update::Overwritten { events, .. } => *events,
            _ => 0,
        };
        self.updates.lock().unwrap().iter().map(events).sum()
    }

    pub fn has_warning(&self, words: &str) -> bool {
        self.whole_account().warnings().iter().any(|warning| warning.contains(words))
    }

    pub fn has_gap(&self, words: &str) -> bool {
        self.whole_account().reported_gaps().iter().any(|gap| gap.reason.contains(words))
    }
}

impl Sink for Collected {
    fn classes(&self) -> &Classes {
        &self.classes
    }

    fn note(&self, _: Entry) {}

    fn account(&self, update: Update) {
        self.updates.lock().unwrap().push(update);
    }

    fn append(&self, packet: &mut Packet) -> bool {
        if self.is_full.load(Relaxed) {
            return false;
        }
        let mut numbers = self.numbers.lock().unwrap();
        for event in Decoder::default().events(&self.classes, packet) {
            self.times.lock().unwrap().push(event.ts);
            numbers.push(u64::from_le_bytes(event.body.try_into().unwrap()));
        }
        true
    }

    fn close(&self, _: Source) {}
}
