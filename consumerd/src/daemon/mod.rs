//! `ust-consumerd`: records traces for commands that do not stay, one daemon for each user.

pub mod client;
mod lobby;
pub mod protocol;
mod service;
mod socket;

use std::ffi::OsString;
use std::fs::{self, File};
use std::io::{self, Read, Write};
use std::os::fd::AsFd;
use std::os::unix::net::UnixStream;
use std::path::PathBuf;
use std::process::ExitCode;
use std::sync::Arc;
use std::sync::mpsc::{self, RecvTimeoutError, Sender};
use std::thread::JoinHandle;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use clap::Parser;
use nix::poll::{PollFd, PollFlags, poll};
use nix::sys::resource::{Resource, getrlimit, setrlimit};
use nix::sys::signal::{SigSet, Signal};
use nix::sys::signalfd::SignalFd;
use nix::unistd::{self, ForkResult};

use self::lobby::Lobby;
use self::protocol::Reply;
use self::service::{Service, log};
pub use self::socket::Socket;
use crate::inbox::Inbox;

const IDLE: Duration = Duration::from_secs(2);
const CLIENT_PATIENCE: Duration = Duration::from_secs(5);
const TICK_MS: u16 = 500;

/// Drain the rings of traced programs into CTF traces
#[derive(Debug, Parser)]
#[command(name = "ust-consumerd", version)]
#[command(after_help = "Example:\n  ust-consumerd --daemonize --output /var/tmp/traces")]
pub struct Options {
    /// Put traces that name no folder under DIR [default: ~/.usttraces]
    #[arg(short, long, value_name = "DIR")]
    output: Option<PathBuf>,
    /// Listen at this path, or abstract @NAME [default: $UST_DAEMON_SOCKET, or one for the user]
    #[arg(short, long)]
    socket: Option<OsString>,
    /// Go into the background once ready
    #[arg(short, long)]
    daemonize: bool,
    /// Write the daemon's pid to FILE once it is ready
    #[arg(long, value_name = "FILE")]
    pidfile: Option<PathBuf>,
    #[arg(long, hide = true)]
    exit_when_idle: bool,
}

pub fn main(arguments: impl IntoIterator<Item = OsString>) -> ExitCode {
    run(Options::parse_from(arguments)).unwrap_or_else(|error| {
        log(&format!("{error:#}"));
        ExitCode::FAILURE
    })
}

/// Each process that is followed takes a descriptor. Gives the limit as it was.
pub fn raise_descriptor_limit() -> Option<(libc::rlim_t, libc::rlim_t)> {
    getrlimit(Resource::RLIMIT_NOFILE)
        .ok()
        .filter(|&(_, hard)| setrlimit(Resource::RLIMIT_NOFILE, hard, hard).is_ok())
}

fn run(options: Options) -> Result<ExitCode> {
    let socket = Socket::choose(options.socket.as_deref());
    let absolute = |path: Option<PathBuf>| path.map(std::path::absolute).transpose();
    let (root, pidfile) = (absolute(options.output)?, absolute(options.pidfile)?);
    if let Some(root) = root.as_ref().filter(|root| root.exists()) {
        anyhow::ensure!(root.is_dir(), "{root:?} is not a folder");
    }
    let parent = match options.daemonize.then(fork).transpose()? {
        Some(Forked::Parent(status)) => return Ok(status),
        Some(Forked::Child(parent)) => Some(parent),
        None => None,
    };
    // Started through `/proc/self/exe`, it would go by `exe`.
    _ = nix::sys::prctl::set_name(c"ust-consumerd");
    raise_descriptor_limit();
    // Blocked before any thread starts. With `SIGXFSZ` blocked, a file that is too large is an error.
    let ending = SigSet::from_iter([Signal::SIGTERM, Signal::SIGINT, Signal::SIGHUP]);
    (ending | Signal::SIGXFSZ).thread_block()?;
    let signals = SignalFd::new(&ending)?;

    crate::vouch::sweep();
    let service = Arc::new(Service::new(socket.clone(), root));
    let receiver = Arc::clone(&service);
    // Binding the inbox's abstract name is what makes this the only daemon.
    let inbox = Inbox::open(socket.inbox(), None, move |arrival| receiver.receive(arrival));
    let mut inbox = inbox.with_context(|| format!("a daemon is already running at {socket}"))?;
    let lobby = Arc::new(Lobby::new(socket.listen()?, Arc::clone(inbox.reception()))?);
    service.scan();
    let (stop_tidying, tidier) = spawn_tidier(Arc::clone(&service), Arc::clone(&lobby))?;
    if let Some(path) = &pidfile {
        let draft = path.with_added_extension("new");
        let written = fs::write(&draft, format!("{}\n", std::process::id()))
            .and_then(|()| fs::rename(&draft, path));
        written
            .inspect_err(|_| socket.remove())
            .with_context(|| format!("cannot write {path:?}"))?;
    }
    parent.map(detach).transpose()?;

    serve(&service, &lobby, &signals, options.exit_when_idle);
    socket.remove();
    lobby.close();
    inbox.close();
    drop(stop_tidying);
    _ = tidier.join();
    // The inbox keeps its name until after this. A daemon that started sooner would pass over the
    // processes that this one still follows.
    service.shut_down();
    drop((lobby, inbox));
    crate::vouch::sweep();
    _ = pidfile.map(fs::remove_file);
    Ok(ExitCode::SUCCESS)
}

/// Returns on a signal, or when there has been nothing to do for a while. A command that is queued by
/// then is left unanswered, and its client starts another daemon.
fn serve(service: &Arc<Service>, lobby: &Arc<Lobby>, signals: &SignalFd, exit_when_idle: bool) {
    // Each thread that is answering a command has a clone.
    let (mut clients, mut busy) = (Arc::new(()), Instant::now());
    loop {
        let mut polled =
            [lobby.as_fd(), signals.as_fd()].map(|fd| PollFd::new(fd, PollFlags::POLLIN));
        // An interrupted poll only makes for an idle round.
        _ = poll(&mut polled, TICK_MS);
        if polled[1].any() == Some(true) {
            return;
        }
        if service.take_was_asked() || service.has_recordings() {
            busy = Instant::now();
        }
        // `get_mut` acquires the drop of each clone, so the recordings that commands began are seen.
        if exit_when_idle && busy.elapsed() >= IDLE && Arc::get_mut(&mut clients).is_some() {
            lobby.catch_up();
            if !service.has_recordings() {
                return;
            }
        }
        lobby.serve(|stream| {
            let (service, lobby, client) =
                (Arc::clone(service), Arc::clone(lobby), Arc::clone(&clients));
            // A thread for each, so a slow client holds up no other. If none starts, it is hung up on.
            _ = std::thread::Builder::new().spawn(move || {
                // A client that has hung up cannot be told anything.
                _ = converse(&service, &lobby, stream);
                drop(client);
            });
        });
    }
}

/// Tidies at each tick, until the sender is dropped. That may wait for a slow process at the inbox,
/// so the thread that takes commands cannot do it.
fn spawn_tidier(service: Arc<Service>, lobby: Arc<Lobby>) -> Result<(Sender<()>, JoinHandle<()>)> {
    let ((stop, stopped), tick) = (mpsc::channel(), Duration::from_millis(TICK_MS.into()));
    let tidier = std::thread::Builder::new().name("tidier".into()).spawn(move || {
        while stopped.recv_timeout(tick) == Err(RecvTimeoutError::Timeout) {
            service.tidy(&lobby);
        }
    })?;
    Ok((stop, tidier))
}

fn converse(service: &Service, lobby: &Lobby, mut stream: UnixStream) -> Result<()> {
    stream.set_read_timeout(Some(CLIENT_PATIENCE))?;
    stream.set_write_timeout(Some(CLIENT_PATIENCE))?;
    let reply = match socket::stranger(&stream) {
        Some(uid) => Reply::Failed(format!(
            "the daemon serves only its own user and root, and you are uid {uid}"
        )),
        None => protocol::receive(&mut stream).map_or_else(
            |error| Reply::Failed(format!("{error:#}")),
            |request| service.answer(request, lobby),
        ),
    };
    protocol::send(&mut stream, &reply)
}

enum Forked {
    /// The child is ready, or has failed and said why.
    Parent(ExitCode),
    Child(io::PipeWriter),
}

/// A daemon must not keep alive what its caller left open. `close_range` would need Linux 5.9, and
/// some seccomp profiles refuse it.
fn close_inherited_descriptors() -> Result<()> {
    let listing = fs::read_dir("/proc/self/fd").context("cannot list /proc/self/fd")?;
    let numbers = listing.filter_map(|entry| entry.ok()?.file_name().to_str()?.parse().ok());
    for descriptor in numbers.filter(|&number| number > 2).collect::<Vec<i32>>() {
        // SAFETY: the daemon has opened nothing yet but the listing, which is closed by now.
        unsafe { libc::close(descriptor) };
    }
    Ok(())
}

fn fork() -> Result<Forked> {
    close_inherited_descriptors()?;
    let (mut ready, child_end) = io::pipe()?;
    // SAFETY: no thread has been started yet.
    if let ForkResult::Child = unsafe { unistd::fork() }? {
        unistd::setsid()?;
        return Ok(Forked::Child(child_end));
    }
    drop(child_end);
    Ok(Forked::Parent(if ready.read_exact(&mut [0]).is_ok() {
        ExitCode::SUCCESS
    } else {
        ExitCode::FAILURE
    }))
}

fn detach(mut parent: io::PipeWriter) -> Result<()> {
    let null = File::options().read(true).write(true).open("/dev/null")?;
    unistd::dup2_stdin(&null).and(unistd::dup2_stdout(&null)).and(unistd::dup2_stderr(&null))?;
    std::env::set_current_dir("/")?;
    Ok(parent.write_all(b"\n")?)
}
