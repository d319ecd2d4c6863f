//! Asks the daemon, and starts one if need be.

use std::io::{self, ErrorKind, Read};
use std::os::unix::net::UnixStream;
use std::os::unix::process::CommandExt;
use std::path::PathBuf;
use std::process::{Command, Stdio};
use std::time::Duration;

use anyhow::{Context, Result, anyhow, bail};

use super::protocol::{self, Reply, Request, Status};
use super::socket::Socket;

/// The word that makes `ustctl` run as the daemon.
pub const SUBCOMMAND: &str = "consumerd";
/// A daemon that is stopped never answers. One that is flushing large rings takes a while.
const PATIENCE: Duration = Duration::from_secs(60);
const STATUS_PATIENCE: Duration = Duration::from_secs(2);

fn exchange(mut stream: UnixStream, request: &Request, patience: Duration) -> Result<Reply> {
    stream.set_read_timeout(Some(patience))?;
    // A daemon that refuses us replies without reading.
    let sent = protocol::send(&mut stream, request);
    protocol::receive(&mut stream).map_err(|error| {
        match error.downcast_ref::<io::Error>().map(io::Error::kind) {
            Some(ErrorKind::WouldBlock) => anyhow!("the daemon does not answer; is it stopped?"),
            _ => sent.err().unwrap_or(error),
        }
    })
}

/// `None` if no daemon runs.
pub fn status(socket: &Socket) -> Result<Option<Status>> {
    match socket.connect()?.map(|stream| exchange(stream, &Request::Status, STATUS_PATIENCE)) {
        None => Ok(None),
        Some(Err(error)) if error.is::<io::Error>() => Ok(None),
        Some(reply) => match reply? {
            Reply::Status(status) => Ok(Some(status)),
            Reply::Failed(why) => bail!(why),
            Reply::Done { .. } => bail!("the daemon's reply makes no sense"),
        },
    }
}

/// Gives the trace's folder.
pub fn ask(socket: &Socket, request: &Request) -> Result<PathBuf> {
    let mut trouble = anyhow!("no daemon answers at {socket}");
    // A daemon may be leaving, and another command may be starting one. The last try only connects.
    for pause in [0, 0, 5, 20, 100, 400, 1000, 2000, 0] {
        std::thread::sleep(Duration::from_millis(pause));
        let Some(stream) = socket.connect()? else {
            trouble = spawn(socket).err().unwrap_or(trouble);
            continue;
        };
        match exchange(stream, request, PATIENCE) {
            Ok(Reply::Done { output }) => return Ok(output.into()),
            Ok(Reply::Failed(why)) => bail!(why),
            Ok(Reply::Status(_)) => bail!("the daemon's reply makes no sense"),
            Err(error) if error.is::<io::Error>() => trouble = error.context("the daemon hung up"),
            Err(error) => return Err(error),
        }
    }
    Err(trouble)
}

/// Returns once the daemon is ready.
fn spawn(socket: &Socket) -> Result<()> {
    let mut command = Command::new("/proc/self/exe");
    command.arg0("ust-consumerd").args([SUBCOMMAND, "--daemonize", "--exit-when-idle"]);
    command.args(socket.unless_default().into_iter().flat_map(|name| ["--socket".as_ref(), name]));
    let mut child = command
        .stdin(Stdio::null())
        .stdout(Stdio::null())
        .stderr(Stdio::piped())
        .spawn()
        .context("cannot start the daemon")?;
    let mut complaint = String::new();
    child.stderr.take().context("no pipe")?.read_to_string(&mut complaint)?;
    if child.wait()?.success() {
        Ok(())
    } else {
        bail!("cannot start the daemon: {}", complaint.trim())
    }
}
