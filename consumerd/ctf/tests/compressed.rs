//! A compressed trace gives back every byte of its events, or names the damage.

mod fixture;

use std::path::Path;
use std::sync::Arc;

use fixture::{header, origin, write};
use ust_ctf::journal::Header;
use ust_ctf::*;
use uuid::Uuid;

fn create(dir: &Path, compressed: bool) -> Writer {
    let header = Header { compressed, ..header(Uuid::new_v4(), false) };
    Writer::create(dir, header, Arc::default(), &WriterOptions::default()).unwrap()
}

/// More classes than a block has tables, long silences, noise, and texts from empty to larger than a block.
fn write_mixture(writer: &Writer) {
    let mut random = fastrand::Rng::with_seed(1);
    let class = |n: usize| {
        let types = [Type::Scalar(Scalar::U64), Type::Text, Type::List(Scalar::U8)];
        let fields = types.into_iter().zip(["a", "b", "c"]).take(n % 4);
        let fields = fields.map(|(ty, name)| Field::new(name, ty)).collect();
        writer.classes().intern(Class { name: format!("t/{n}"), fields, ..Class::default() })
    };
    let (classes, mut ts) = (Vec::from_iter((0..600).map(class)), 0);
    for events in [1, 2, 50, 20_000, 3] {
        let mut packet = Packet::new(origin(1));
        for _ in 0..events {
            let n = random.usize(..classes.len());
            ts += if random.u8(..) == 0 { 5 << 30 } else { random.u64(..1000) };
            let len = if random.u16(..2000) == 0 { 200_000 } else { random.usize(..20) };
            let noise = Vec::from_iter(std::iter::repeat_with(|| random.u8(..)).take(len));
            packet.event(classes[n], ts, random.u32(..4));
            match n % 4 {
                0 => {}
                1 => packet.word(random.u64(..)),
                parts => {
                    packet.word(ts);
                    packet.text(&noise);
                    if parts == 3 {
                        packet.list(&noise, 1);
                    }
                }
            }
        }
        writer.append(&mut packet).unwrap();
    }
}

#[test]
fn any_mixture_of_events_comes_back_as_it_was() {
    let [plain, compressed] = [false, true].map(|compressed| {
        let dir = tempfile::tempdir().unwrap();
        let writer = create(dir.path(), compressed);
        write_mixture(&writer);
        writer.finish().unwrap();
        let mut reader = Reader::open(&[dir.path()]).unwrap();
        let parts = |event: Event| (event.ts, event.tid, event.class_index, event.body.to_vec());
        let events = Vec::from_iter(std::iter::from_fn(|| reader.next_event().map(parts)));
        assert_eq!((events.len(), reader.damage()), (20_056, &[][..]));
        events
    });
    assert!(plain == compressed);
}

#[test]
fn a_changed_byte_costs_the_rest_of_its_packet_and_gives_no_wrong_value() {
    let dir = tempfile::tempdir().unwrap();
    let writer = create(dir.path(), true);
    (0..3).for_each(|n| write(&writer, 1, n * 1000..n * 1000 + 1000));
    writer.finish().unwrap();
    let path = dir.path().join("stream_0_0");
    let whole = std::fs::read(&path).unwrap();
    assert!(whole.len() < 3000, "{} bytes", whole.len());

    let (head_len, first_len) = (120, u64::from_le_bytes(whole[88..96].try_into().unwrap()) / 8);
    for at in head_len..first_len as usize {
        let mut bytes = whole.clone();
        bytes[at] ^= 1;
        std::fs::write(&path, bytes).unwrap();
        let mut reader = Reader::open(&[dir.path()]).unwrap();
        let number = |event: Event| event.value("n") == Some(Value::Unsigned(event.ts));
        let right = Vec::from_iter(std::iter::from_fn(|| reader.next_event().map(number)));
        let expected = if reader.damage().is_empty() { 3000 } else { 2000 };
        assert!(right == vec![true; expected], "byte {at}: {:?}", reader.damage());
    }
}
