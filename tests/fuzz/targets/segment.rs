//! A segment whose catalog, spec, cursors and records are the fuzzer's. What the consumer makes of
//! it must be a trace without damage.

#![no_main]

use std::os::unix::fs::FileExt;

use ust_abi::catalog::{Field, Kind, Site};
use ust_abi::heap::Heap;
use ust_abi::memory::Headroom;
use ust_abi::segment::{self, CATALOG_START, Identity, Version};
use ust_abi::spec::{Settings, Shape, Spec, State};
use ust_consumerd::snapshot;
use ust_control::Segment;
use zerocopy::{FromZeros, IntoBytes};

type Input<'a> = (bool, Vec<u8>, &'a [u8], &'a [u8], Vec<(u8, u8, u8, Vec<u64>)>, u8);

libfuzzer_sys::fuzz_target!(|input: Input<'_>| {
    let (is_rseq, kinds, more_catalog, other_spec, records, head_error) = input;
    let dir = tempfile::tempdir_in("/dev/shm").unwrap();
    let (path, file_bytes) = (dir.path().join("segment"), 64 << 20);
    let file = std::fs::File::create(&path).unwrap();
    file.set_len(file_bytes).unwrap();
    let identity = Identity {
        magic: segment::MAGIC,
        byte_order: segment::BYTE_ORDER,
        abi_version: 1,
        uses_rseq: is_rseq.into(),
        ..Identity::new_zeroed()
    };
    file.write_all_at(identity.as_bytes(), 0).unwrap();
    let segment = Segment::open(&path, None, |_| None).unwrap().unwrap();

    let field = |(at, kind)| Field::new(format!("f{at}"), kind);
    let fields =
        kinds.into_iter().filter_map(Kind::from_code).take(8).enumerate().map(field).collect();
    let catalog =
        [&Site { name: "a/b".into(), fields, ..Site::default() }.encode(), more_catalog].concat();
    file.write_all_at(&catalog, CATALOG_START).unwrap();
    segment.base().publish_catalog(catalog.len());

    let mut settings = Settings::new([0; 16], 1);
    settings.lanes[0] = Shape::of_ring(0);
    settings.set_state(State::Running);
    // Else it is taken for a trace of an earlier boot, whose clock takes a while to measure.
    settings.epoch_offset_ns = ust_capture::clock::epoch_offset();
    let layout = Headroom::default().fit(&mut settings, 0, 64).unwrap();
    // Version 1, whose marks have no checksum for the fuzzer to guess.
    let heap = Heap { base: segment.base(), version: Version::V1, pointer_bits: 64, file_bytes };
    heap.place(&mut settings, layout, None).unwrap();
    let spec = Spec::decode(&[settings.as_bytes(), other_spec].concat())
        .unwrap_or(Spec { settings, ..Spec::default() });
    if segment.base().publish_spec(0, Some(&spec)).is_err() {
        return;
    }
    segment.edit(&spec.name, |_| Ok(())).ok();
    _ = Spec::decode(other_spec).map(|other| segment.area(&other.settings).is_ok());

    let mapped = segment.area(&settings).unwrap();
    let (ring, mut words) = (mapped.get().ring(0, 0), Vec::from_iter(is_rseq.then_some(0)));
    for (site, flags, length_error, body) in records {
        let len = (2 + body.len() as u64) ^ u64::from(length_error.saturating_sub(240));
        words.extend((!is_rseq).then_some((8 * words.len() as u64) ^ (1 << 63)));
        words.extend(
            [u64::from(site % 3) << 47 | len << 32 | u64::from(flags) << 22, 1]
                .into_iter()
                .chain(body),
        );
    }
    ring.words_at(0).iter().zip(&words).for_each(|(place, &word)| place.set(word));
    let head = (8 * words.len() as u64).wrapping_sub(head_error.saturating_sub(200).into());
    ring.cursors.writer.head.store(head, std::sync::atomic::Ordering::Relaxed);

    let trace = segment.traces().next().unwrap();
    let (parts, options) = (vec![(segment, trace)], ust_ctf::WriterOptions::default());
    let events = snapshot::save(parts, &dir.path().join("trace"), &options).unwrap();
    let mut reader = ust_ctf::Reader::open(&[dir.path()]).unwrap();
    assert_eq!(std::iter::from_fn(|| reader.next_event().map(drop)).count() as u64, events);
    assert_eq!(reader.damage(), []);
});
