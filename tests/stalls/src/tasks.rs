//! The cases in which a request is a tokio task. Its span is `tracing`'s, and the inner ones ours.

use std::io::{Read, Write};
use std::sync::Mutex;

use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;
use tokio::runtime::Builder;
use tokio::sync::oneshot;
use tracing::Instrument;

use crate::work::*;

static SESSIONS: tokio::sync::Mutex<()> = tokio::sync::Mutex::const_new(());
static TABLE: Mutex<()> = Mutex::new(());

pub fn run(case: &str) {
    let mut builder = match case {
        "hog-local" => Builder::new_current_thread(),
        _ => Builder::new_multi_thread(),
    };
    builder.worker_threads(if case.starts_with("hog") { 1 } else { 2 });
    let (case, database) = (&*case.to_owned().leak(), start_database(case == "peer"));
    builder.enable_all().build().unwrap().block_on(async move {
        let mut database = TcpStream::connect(database).await.unwrap();
        for key in keys() {
            let span = tracing::info_span!(target: "app", "request", key);
            let case = if key == STALLED_KEY { case } else { "none" };
            database = tokio::spawn(request(case, key, database).instrument(span)).await.unwrap();
            tokio::time::sleep(if case == "held-open" { 2 * STALL } else { PAUSE }).await;
        }
    });
}

async fn request(case: &str, key: u32, mut database: TcpStream) -> TcpStream {
    match case {
        "none" | "peer" => {}
        "cpu" => compress(),
        "timer" => retry_later().await,
        // Unrelated work on the blocking pool lasts just as long as the timer.
        "timer-beside-job" => {
            let job = tracing::info_span!(target: "stats", parent: None, "job");
            tokio::task::spawn_blocking(move || job.in_scope(|| spin(STALL - 2 * PAUSE)));
            retry_later().await;
        }
        // The query is innocent: its answer comes at once, and nobody is there to take it.
        "hog-cpu" | "hog-local" => drop(tokio::spawn(async { compress() })),
        "hog-sleep" => drop(tokio::spawn(async { back_off() })),
        "hog-fsync" => drop(tokio::spawn(async { flush_journal() })),
        "blocking-pool" => {
            let span = tracing::Span::current();
            tokio::task::spawn_blocking(move || span.in_scope(compress)).await.unwrap();
        }
        "std-mutex" => {
            let (locked, is_locked) = oneshot::channel();
            let janitor = std::thread::Builder::new().name("janitor".into());
            let hold = move || {
                let _table = TABLE.lock();
                locked.send(()).unwrap();
                compress();
            };
            janitor.spawn(hold).unwrap();
            is_locked.await.unwrap();
            look_up();
        }
        "mutex" => {
            let (locked, is_locked) = oneshot::channel();
            tokio::spawn(refresh_sessions(locked));
            is_locked.await.unwrap();
            find_session().await;
        }
        "timeout" => drop(tokio::time::timeout(STALL, call_backend()).await),
        "held-open" => {
            let span = tracing::info_span!(target: "mail", "send");
            tokio::spawn(async { tokio::time::sleep(STALL).await }.instrument(span));
        }
        _ => panic!("no case {case}"),
    }
    query(&mut database, key).await;
    database
}

/// A thread that answers each query with a byte.
fn start_database(stalls: bool) -> std::net::SocketAddr {
    let listener = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    let address = listener.local_addr().unwrap();
    let serve = move || {
        let (mut client, mut key) = (listener.accept().unwrap().0, [0; 4]);
        while client.read_exact(&mut key).is_ok() {
            let is_stalled = stalls && u32::from_be_bytes(key) == STALLED_KEY;
            std::thread::sleep(if is_stalled { STALL } else { PAUSE / 4 });
            client.write_all(b"!").unwrap();
        }
    };
    std::thread::Builder::new().name("database".into()).spawn(serve).unwrap();
    address
}

#[ust::instrument(db, query, fields(key))]
async fn query(database: &mut TcpStream, key: u32) {
    database.write_u32(key).await.unwrap();
    database.read_u8().await.unwrap();
}

#[ust::instrument(app, retry)]
async fn retry_later() {
    tokio::time::sleep(STALL).await;
}

#[ust::instrument(backend, call)]
async fn call_backend() {
    std::future::pending::<()>().instrument(tracing::info_span!(target: "backend", "reply")).await;
}

#[ust::instrument(sessions, refresh)]
async fn refresh_sessions(locked: oneshot::Sender<()>) {
    let _sessions = SESSIONS.lock().await;
    locked.send(()).unwrap();
    tokio::time::sleep(STALL).await;
}

#[ust::instrument(sessions, find)]
async fn find_session() {
    drop(SESSIONS.lock().await);
}

#[inline(never)]
fn look_up() {
    drop(std::hint::black_box(TABLE.lock()));
}
