//! Requests that pass through three processes, and spans that end in every way.

use std::io::{BufRead, BufReader, Write};
use std::net::{IpAddr, SocketAddr};
use std::num::NonZero;
use std::process::{Child, ChildStdout, Command, Stdio};
use std::task::{Context, Waker};
use std::time::{Duration, Instant, SystemTime};

use ust::{Field, Level, Marker, record, trace_mark, trace_span};

/// How long a slow request sleeps. The front reports any that takes two thirds of this.
const DELAY: Duration = Duration::from_millis(150);

/// The next process, which answers each line with a status.
struct Peer(Child, BufReader<ChildStdout>);

impl Peer {
    fn start(step: &str) -> Self {
        let mut command = Command::new(std::env::current_exe().unwrap());
        let mut child =
            command.arg(step).stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
        let answers = BufReader::new(child.stdout.take().unwrap());
        let mut peer = Self(child, answers);
        peer.answer();
        peer
    }

    fn answer(&mut self) -> u16 {
        let mut line = String::new();
        self.1.read_line(&mut line).unwrap();
        line.trim().parse().unwrap()
    }

    fn call(&mut self, id: u64, plant: &str) -> u16 {
        let header = ust::traceparent().map(|it| it.to_string()).unwrap_or_default();
        self.0
            .stdin
            .as_mut()
            .unwrap()
            .write_all(format!("{id} {plant} {header}\n").as_bytes())
            .unwrap();
        self.answer()
    }
}

impl Drop for Peer {
    fn drop(&mut self) {
        self.0.wait().unwrap();
    }
}

fn serve(mut answer: impl FnMut(u64, &str, &str) -> u16) {
    println!("0");
    for line in std::io::stdin().lock().lines().map(Result::unwrap) {
        let [id, plant, header] = line.split(' ').collect::<Vec<_>>()[..] else { panic!("{line}") };
        println!("{}", answer(id.parse().unwrap(), plant, header));
    }
}

/// Each request has 15 events. `plants` are such as `slow:7`, `fail:9` and `hide:11`; the last
/// fails in the back, and the middle hides that. Returns the ids of the requests that took long.
pub fn front(count: u64, plants: &[&str]) -> String {
    let plants = Vec::from_iter(plants.iter().map(|plant| plant.split_once(':').unwrap()));
    let (mut middle, mut took_long) = (Peer::start("middle"), Vec::new());
    for id in 0..count {
        let plant = plants.iter().find(|it| it.1.parse() == Ok(id)).map_or("none", |it| it.0);
        let began = Instant::now();
        let request =
            trace_span!(front, request, id, route = ["/item", "/cart", "/é\"x"][id as usize % 3]);
        let status = {
            let _call = trace_span!(front, call, id);
            middle.call(id, plant)
        };
        record!(request, status, error = (status >= 500).then_some("the back has failed"));
        drop(request);
        took_long.extend((began.elapsed() >= DELAY * 2 / 3).then_some(id));
    }
    trace_mark!(front, done, count);
    format!("{took_long:?}")
}

pub fn middle() {
    let mut back = Peer::start("back");
    serve(|id, plant, traceparent| {
        let _request = trace_span!(middle, request, id, traceparent);
        trace_mark!(middle, forward, id);
        let status = back.call(id, plant);
        if plant == "hide" { 200 } else { status }
    });
}

pub fn back() {
    serve(|id, plant, traceparent| {
        let request = trace_span!(back, request, id, traceparent);
        trace_mark!(back, plan, id);
        query(id, plant == "slow");
        let status = if matches!(plant, "fail" | "hide") { 503 } else { 200 };
        record!(request, status);
        status
    });
}

#[ust::instrument(db, query, fields(id))]
#[inline(never)]
fn query(id: u64, is_slow: bool) {
    if is_slow {
        std::thread::sleep(DELAY);
    }
    trace_mark!(db, rows, id, rows = id % 5);
}

/// Returns the header for a call from within a request that has come with this one.
pub fn continue_from(header: &str) -> String {
    let _connection = trace_span!(http, connection);
    let _request = trace_span!(http, request, traceparent = header);
    let _call = trace_span!(http, call);
    ust::traceparent().unwrap().to_string()
}

/// One request that holds so many KiB before it fails, and then a small one that fails.
pub fn flood(kibibytes: u64) {
    for count in [kibibytes, 1] {
        let request = trace_span!(flood, request, count);
        (0..count).for_each(|_| trace_mark!(flood, part, bytes = [7_u8; 1024]));
        record!(request, status = 500);
    }
}

#[ust::instrument(outcome, parse, fields(text), err, ret)]
fn parse(text: &str) -> Result<u8, std::num::ParseIntError> {
    let number = text.parse()?;
    Ok(number)
}

#[ust::instrument(outcome, task, fields(how), err(Debug))]
async fn task(how: &str) -> Result<(), String> {
    let _inner = trace_span!(outcome, inner, how);
    match how {
        "fails" => Err("no luck".to_owned()),
        "panics" => panic!("planted"),
        "waits" => std::future::pending().await,
        _ => Ok(()),
    }
}

pub fn outcomes() {
    std::panic::set_hook(Box::new(|_| ()));
    assert!(parse("7").is_ok() && parse("x").is_err());
    for how in ["ends", "fails", "panics", "waits"] {
        let mut future = Box::pin(task(how));
        let poll = || future.as_mut().poll(&mut Context::from_waker(Waker::noop())).is_ready();
        _ = std::panic::catch_unwind(std::panic::AssertUnwindSafe(poll));
    }
    let retried = trace_span!(outcome, retried, tries = 0);
    record!(retried, tries = 1, error = Some("timed out"));
    record!(retried, tries = 2, error = None::<&str>);
}

#[derive(Field)]
struct UserId(u32);

#[derive(Field)]
struct User {
    id: UserId,
    name: Option<String>,
    #[ust(skip)]
    _password: &'static str,
}

pub fn natural_types() {
    let (address, peer): (IpAddr, SocketAddr) =
        ("::1".parse().unwrap(), "10.0.0.1:80".parse().unwrap());
    let at = SystemTime::UNIX_EPOCH + Duration::new(1_700_000_000, 123_456_789);
    let (huge, least, port) = (u128::MAX, i128::MIN, NonZero::new(443_u16).unwrap());
    trace_mark!(natural, plain, huge, least, port, at, address, peer, tags = ["a", "", "é"]);
    let ann = User { id: UserId(7), name: Some("ann".to_owned()), _password: "hunter2" };
    for (rows, user) in [(Some(0_u64), Some(ann)), (None, None)] {
        trace_mark!(natural, optional, rows, user, tags = Vec::<String>::new());
    }
}

/// The secret is put together here, so that the binary does not hold it.
pub fn secrets() {
    let token = ["s3cr3t", "bearer"].join("-");
    trace_mark!(
        auth,
        login,
        user = "ann",
        auth.Token = token,
        pin = 918_273_645_u64,
        "sent {token}"
    );
    let span = trace_span!(auth, refresh, token);
    record!(span, token = Some(&token), status = 200);
    for (event, level) in [("detail", Level::Trace), ("notice", Level::Warn)] {
        Marker::builder("auth", event).level(level).build().unwrap().emit(&[]);
    }
}
