//! What users of `tracing` write, and what users' own macros and lints do to ours.

#![cfg(not(feature = "off"))]
#![forbid(unsafe_code, dead_code, unused_variables, unused_mut, named_asm_labels)]

use std::sync::mpsc;

use ust::{MarkerInfo, instrument, trace_mark};

fn events(pattern: &str, work: impl FnOnce()) -> Vec<String> {
    let (sender, seen) = mpsc::channel();
    let _probe = ust::connect(pattern, move |event| sender.send(format!("{event:?}")).unwrap());
    work();
    seen.try_iter().collect()
}

fn marker(name: &str) -> MarkerInfo {
    ust::markers().into_iter().find(|marker| marker.name() == name).unwrap()
}

#[test]
fn a_fields_name_may_be_dotted_or_quoted() {
    let range = 1..2;
    let seen = events("names/*", || {
        trace_mark!(names, a, http.status = 200, "content-type" = %"a", r#type.r#ref = ?(), range.end);
        trace_mark!(names, b, "first one" = 1);
    });
    let first = r#"names/a Instant {"http.status": Signed(200), "content-type": Str("a"), "type.ref": Str("()"), "end": Signed(2)}"#;
    assert_eq!(seen, [first, r#"names/b Instant {"first one": Signed(1)}"#]);
}

#[test]
fn a_message_follows_the_fields() {
    let user = "ann";
    let seen = events("message/*", || {
        trace_mark!(message, a, n = 1, "{user} has {:>2} of {all}", 3, all = 4,);
        trace_mark!(message, b, user, "100% done");
        trace_mark!(message, c, "{user} has {}", 3);
        trace_mark!(message, d, "{{user}} {n: %d}", 3);
    });
    let expected = [
        r#"message/a Instant {"n": Signed(1), "message": Str("ann has  3 of 4")}"#,
        r#"message/b Instant {"user": Str("ann"), "message": Str("100% done")}"#,
        r#"message/c Instant {"message": Str("ann has 3")}"#,
        r#"message/d Instant {"n": Signed(3)}"#,
    ];
    assert_eq!(seen, expected);
}

#[test]
fn the_attribute_takes_tracings_options() {
    #[instrument(name = "GET /users", target = "app::http", level = "debug", skip_all)]
    fn get(_request: ()) {}
    #[instrument(skip(_secret), level = tracing::Level::WARN, fields(user.id = id))]
    fn log_in(id: u8, _secret: ()) {}

    assert_eq!(events("app.http/*", || get(()))[0], "app.http/GET__users Begin {}");
    let seen = events("habits/log_in", || log_in(7, ()));
    assert_eq!(seen[0], r#"habits/log_in Begin {"user.id": Unsigned(7)}"#);
}

#[test]
fn a_site_is_where_its_event_is_named() {
    macro_rules! wrapped {
        ($event:ident, $($rest:tt)*) => { trace_mark!(place, $event, $($rest)*) };
    }
    let (n, line) = (1, line!());
    let seen = events("place/wrapped", || wrapped!(wrapped, n, "n is {n}"));
    #[instrument]
    fn placed() {}
    placed();

    assert_eq!(seen, [r#"place/wrapped Instant {"n": Signed(1), "message": Str("n is 1")}"#]);
    for (name, line) in [("place/wrapped", line + 1), ("habits/placed", line + 3)] {
        assert_eq!((marker(name).file(), marker(name).line()), (file!(), line));
    }
}

#[no_implicit_prelude]
#[allow(non_camel_case_types, non_upper_case_globals)]
mod crowded {
    // Names that an expansion might use.
    pub struct u16;
    pub struct Sized;
    pub const site: () = ();
    pub const span: () = ();
    pub const state: () = ();
    pub mod ust {}

    #[::ust::instrument(crowded, call)]
    pub async fn call() {
        let _ = (u16, Sized, site, span, state);
        ::ust::trace_mark!(crowded, hit, "port #n2u%hu", 256);
    }
}

#[test]
fn the_macros_need_nothing_from_their_surroundings() {
    let mut context = std::task::Context::from_waker(std::task::Waker::noop());
    let seen = events("crowded/hit", || _ = std::pin::pin!(crowded::call()).poll(&mut context));
    assert_eq!(seen, [r#"crowded/hit Instant {"port": Unsigned(1)}"#]);
}
