//! The cases in which a request is a call on a thread.

use std::hint::black_box;
use std::io::{Read, Write};
use std::net::{TcpListener, TcpStream};
use std::sync::{Condvar, Mutex, RwLock, mpsc};
use std::thread;

use nix::sched::{CpuSet, sched_getcpu, sched_setaffinity};
use nix::unistd::Pid;

use crate::work::*;

static TABLE: Mutex<()> = Mutex::new(());
static LOG: Mutex<()> = Mutex::new(());
static ROUTES: RwLock<()> = RwLock::new(());
static POOL: (Mutex<bool>, Condvar) = (Mutex::new(false), Condvar::new());

pub fn run(case: &str) {
    match case {
        "none" => serve(|| {}, || {}),
        "cpu" => serve(|| {}, compress),
        "sleep" => serve(|| {}, back_off),
        "fsync" => serve(|| {}, flush_journal),
        "faults" => serve(|| {}, grow_table),
        "mutex" => serve(|| hold("janitor", || TABLE.lock(), compress), look_up),
        "mutex-sleep" => serve(|| hold("janitor", || TABLE.lock(), back_off), look_up),
        "mutex-fsync" => serve(|| hold("janitor", || TABLE.lock(), flush_journal), look_up),
        "rwlock" => serve(|| hold("reloader", || ROUTES.write(), compress), find_route),
        "chain" => {
            let hold_both = || {
                hold("rotator", || LOG.lock(), compress);
                hold("janitor", || TABLE.lock(), write_log);
            };
            serve(hold_both, look_up);
        }
        "condition" => serve(|| spawn("connector", fill_pool), take_connection),
        "condition-in-vain" => {
            let fill_and_tick = || {
                spawn("connector", fill_pool);
                spawn("ticker", || {
                    for _ in 0..8 {
                        thread::sleep(STALL / 15);
                        POOL.1.notify_all();
                    }
                });
            };
            serve(fill_and_tick, take_connection);
        }
        "timeout" => serve(|| {}, wait_for_quorum),
        "channel" => serve(|| {}, ask_encoder),
        "join" => serve(|| {}, fork_and_join),
        "pipe" => {
            let (mut reader, writer) = std::io::pipe().unwrap();
            let send_late = move || {
                let mut writer = writer.try_clone().unwrap();
                spawn("peer", move || answer_late(&mut writer));
            };
            serve(send_late, || read_reply(&mut reader));
        }
        "socket" => {
            let listener = TcpListener::bind("127.0.0.1:0").unwrap();
            let mut client = TcpStream::connect(listener.local_addr().unwrap()).unwrap();
            let server = listener.accept().unwrap().0;
            let send_late = move || {
                let mut server = server.try_clone().unwrap();
                spawn("peer", move || answer_late(&mut server));
            };
            serve(send_late, || read_reply(&mut client));
        }
        "preemption" => {
            let mut one_cpu = CpuSet::new();
            one_cpu.set(sched_getcpu().unwrap()).unwrap();
            sched_setaffinity(Pid::from_raw(0), &one_cpu).unwrap();
            let crowd = || (0..5).for_each(|_| spawn("batch", compress));
            serve(crowd, || {
                let began = std::time::Instant::now();
                while began.elapsed() < STALL {
                    thread::yield_now();
                }
            });
        }
        _ => panic!("no case {case}"),
    }
}

/// For the stalled key, `prepare` runs before the request and `stall` within it.
fn serve(mut prepare: impl FnMut(), mut stall: impl FnMut()) {
    for key in keys() {
        if key == STALLED_KEY {
            prepare();
        }
        let span = ust::trace_span!(app, request, key);
        spin(PAUSE / 10);
        if key == STALLED_KEY {
            stall();
        }
        drop(span);
        thread::sleep(PAUSE);
    }
}

fn spawn(name: &str, work: impl FnOnce() + Send + 'static) {
    thread::Builder::new().name(name.to_owned()).spawn(work).unwrap();
}

/// Returns once a new thread has the lock, which it keeps during `work`.
fn hold<Guard: 'static>(name: &str, lock: fn() -> Guard, work: fn()) {
    let (locked, is_locked) = mpsc::channel();
    spawn(name, move || {
        let _guard = lock();
        locked.send(()).unwrap();
        work();
    });
    is_locked.recv().unwrap();
}

#[inline(never)]
fn look_up() {
    drop(black_box(TABLE.lock()));
}

#[inline(never)]
fn write_log() {
    drop(black_box(LOG.lock()));
}

#[inline(never)]
fn find_route() {
    drop(black_box(ROUTES.read()));
}

#[inline(never)]
fn fill_pool() {
    back_off();
    *POOL.0.lock().unwrap() = true;
    POOL.1.notify_one();
}

#[inline(never)]
fn take_connection() {
    *POOL.1.wait_while(POOL.0.lock().unwrap(), |is_filled| !*is_filled).unwrap() = false;
}

#[inline(never)]
fn wait_for_quorum() {
    drop(black_box(POOL.1.wait_timeout(POOL.0.lock().unwrap(), STALL)));
}

#[inline(never)]
fn ask_encoder() {
    let (done, is_done) = mpsc::channel();
    spawn("encoder", move || {
        compress();
        done.send(()).unwrap();
    });
    is_done.recv().unwrap();
}

#[inline(never)]
fn fork_and_join() {
    thread::Builder::new().name("helper".into()).spawn(compress).unwrap().join().unwrap();
}

fn answer_late(peer: &mut impl Write) {
    thread::sleep(STALL);
    peer.write_all(b"!").unwrap();
}

#[inline(never)]
fn read_reply(peer: &mut impl Read) {
    peer.read_exact(&mut [0]).unwrap();
}
