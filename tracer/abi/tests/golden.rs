//! The bytes of the ABI, which are the same in a 32-bit and a 64-bit build. A binary that has been
//! built holds them for ever, so a change here needs a new version.

#![cfg(not(loom))]

use std::mem::offset_of;

use ust_abi::area::Layout;
use ust_abi::catalog::{Field, Form, Kind, Scalar, Site};
use ust_abi::filter::{Binary, Expr, Program, Schema, Term};
use ust_abi::gate::{Gate, Route};
use ust_abi::inbox::{Endpoint, Inbox, SocketPath, hex};
use ust_abi::postmortem::Postmortem;
use ust_abi::record::{Header, Role, Tail};
use ust_abi::ring::{Checksum, Cursors, Marks};
use ust_abi::segment::{self, Base, Identity, Slot};
use ust_abi::spec::{Action, Anchor, Clock, Context, Mode, Rule, Settings, Shape, Spec, State};
use ust_abi::state_store::{self, Stamp, StoreHead};

#[track_caller]
fn assert_bytes(bytes: &[u8], expected: &str) {
    assert_eq!(String::from_iter(hex(bytes).map(char::from)), expected.replace([' ', '\n'], ""));
}

fn site() -> Site {
    let field =
        |name: &str, kind, labels| Field { name: name.into(), kind, labels, is_optional: false };
    let fields = vec![
        field("n", Kind::Scalar(Scalar::U32), vec![]),
        field("e", Kind::Enum, vec![("A".into(), -1..=-1)]),
        field("l", Kind::List(Scalar::I16), vec![]),
    ];
    Site {
        name: "a/b".into(),
        file: "f".into(),
        line: 9,
        form: Form::Span,
        is_untyped: false,
        is_detached: false,
        is_state: false,
        level: 3,
        format: None,
        fields,
    }
}

fn filter() -> Expr {
    Expr {
        text: "n>5".into(),
        terms: vec![
            (Term::Field("n".into()), 0),
            (Term::Integer(5), 2),
            (Term::Binary(Binary::Gt), 1),
        ],
    }
}

fn settings() -> Settings {
    let mut settings = Settings::new([0xAA; 16], 2);
    (settings.area, settings.block_timeout_ns, settings.every, settings.rate) = (1, 2, 3, 4);
    (settings.anchor, settings.epoch_offset_ns) = (Anchor { ticks: 5, ns: 6 }, 7);
    settings.give_to_daemon(Inbox { key: [0xBB; 16], uid: 8 });
    settings.set(ust_abi::spec::Flag::Realtime);
    settings.own_subbufs = 3;
    (settings.tallied_sites, settings.first_lane) = (9, 10);
    settings.lanes = [Shape::default(); 8];
    settings.lanes[0] = Shape { subbuf_bytes: 4096, subbufs: 16 };
    settings.set_state(State::Running);
    settings.set_mode(Mode::Overwrite);
    settings.set_clock(Clock::Tsc);
    settings.set_context(&[Context::Ip, Context::Cycles]);
    settings
}

#[test]
fn the_fixed_parts_are_where_they_were() {
    macro_rules! offsets {
        ($ty:ty: $($($field:ident).+),+) => { [$(offset_of!($ty, $($field).+),)+ size_of::<$ty>()] };
    }
    assert_eq!(
        offsets!(Identity: byte_order, abi_version, pid_namespace, created_ns, inherited_catalog_inode, inherited_catalog_bytes, pid, stale_tid, pointer_bits, uses_rseq, reads_tsc, shm_dir_error, time_offset_ns, name),
        [8, 12, 16, 24, 32, 40, 44, 48, 52, 53, 54, 55, 56, 64, 128]
    );
    assert_eq!(
        offsets!(Base: heap_end, next_lane, handshake, refused_sites, slots, extents, site_flags, gates),
        [128, 136, 144, 148, 192, 576, 0x6_1000, 0x8_1000, 0x10_1000]
    );
    assert_eq!(
        offsets!(Slot: first_lane, doorbell, abandoned, unreached, last_anchor, saved, children, flags, lease),
        [4, 8, 12, 16, 24, 40, 48, 52, 56, 64]
    );
    assert_eq!(
        offsets!(Cursors: writer.head, writer.count, writer.late, writer.pages_mask, consumer.waiting, consumer.tallies, consumer.allocated, consumer.released),
        [0, 8, 24, 32, 72, 76, 80, 88, 128]
    );
    assert_eq!(
        (&segment::MAGIC, segment::ABI_VERSION, segment::CATALOG_START, segment::HEAP_START),
        (b"USTSEGMT", 2, 2 << 20, 34 << 20)
    );
    assert_eq!(Layout::new(&settings(), 32).unwrap().bytes(), (1 + 8 + 4 + 1 + 1 + 3) << 16);
}

#[test]
fn what_outlives_a_process_is_where_it_was() {
    assert_eq!([offset_of!(Base, state_store), offset_of!(Base, postmortem)], [0xA40, 0xB00]);
    assert_eq!([offset_of!(StoreHead, inherited), offset_of!(StoreHead, refused)], [128, 136]);
    assert_eq!([offset_of!(Postmortem, areas), size_of::<Postmortem>()], [16, 200]);
    assert_eq!((state_store::START, state_store::BYTES), (0x18_0000, 512 << 10));
    assert_eq!(Stamp { ns: 1, slots: 2, newest_trace: 3 }.to_words(), [1, 0x2_0000_0003]);
    assert_eq!(Site { is_state: true, ..site() }.encode()[10], 1);
    assert_eq!((Gate(0).with_state(true).0, Header::IN_STORE.0), (1 << 19, 1 << 29));
}

#[test]
fn a_site_has_these_bytes() {
    let bytes = site().encode();
    assert_bytes(
        &bytes,
        "2c000000 09000000 01030003 032186 612f6200 6600 00 6e00 6500 6c00 01000000 ffffffffffffffff 4100 0000",
    );
    assert_eq!(Site::decode(&bytes, 64), Some(site()));
}

#[test]
fn a_spec_has_these_bytes() {
    let rules = vec![Rule { filter: Some(filter()), ..Rule::new(Action::Enable, "*") }];
    let spec = Spec {
        settings: settings(),
        name: "t".into(),
        channels: vec!["c".into()],
        rules,
        output_config: vec![0xCC],
        inbox_path: SocketPath::new(*b"/s"),
        ..Spec::default()
    };
    let unused_lanes = "00".repeat(56);
    let expected = format!(
        "aaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaa 0100000000000000 0200000000000000 0300000000000000 0400000000000000
         0500000000000000 0600000000000000 0700000000000000 bbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbb 08000000
         02000000 09000000 0a000000 04 02 01 01 01 02 03 02 0105000000000000 00100000 10000000 {unused_lanes}
         01000000 74  01000000 01000000 63  01000000 01 01000000 2a  03000000 6e3e35  03000000
         03 01000000 6e 00000000  00 08000000 0500000000000000 02000000  06 01000000 06 01000000  01000000 cc  2f73"
    );
    assert_bytes(&spec.encode(), &expected);
    assert_eq!(Spec::decode(&spec.encode()), Some(spec));
}

#[test]
fn words_have_these_bits() {
    let header = Header::of_site(3)
        | Header::of_words(5)
        | Header::of_role(Role::End)
        | Header::PARENT
        | Header::CONTEXT
        | Header::of_tid(7);
    assert_eq!(header.0, 0x0001_8005_0380_0007);
    assert_eq!(Marks::unchecked(5).at(64, Checksum::of(&[1, 2])), 0x8000_0000_0000_0045);
    assert_eq!(Marks::of_trace(3).at(64, Checksum::of(&[1, 2])), 0x828d_bd2c_7ddf_747f);
    assert_eq!(Tail::new(6, 2, true).0, 0x0000_0201_0000_0006);
    assert_eq!(Gate(0).with_route(1, Route::Lane(2)).settled(|_| 0x10).0, 0x0120_0018);
    assert_eq!(Gate(0).with_route(5, Route::Planned).with_probe(true).0, 0x0007_8000);
    assert_eq!(
        Program::bind(&filter(), &Schema::of_site(&site())).unwrap().words(),
        [2, 6, u64::MAX - 6, 1]
    );
    assert_eq!(
        &Inbox::of_daemon(0, None).address(Endpoint::Segments)[..],
        b"ust/i/3df0802e9de806b8777275167c38ad66"
    );
}
