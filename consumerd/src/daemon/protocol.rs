//! The messages between `ustctl` and the daemon: one request and one reply for each connection.
//!
//! A message is `USTD`, a `u32` version, a `u32` length, and that many bytes of `bincode`. Traces'
//! settings are in their segments, so messages only say where to look.

use std::ffi::OsString;
use std::io::{Read, Write};

use anyhow::{Context, Result, ensure};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use uuid::Uuid;

const MAGIC: [u8; 4] = *b"USTD";
const VERSION: u32 = 1;
pub const MESSAGE_BYTES: usize = 1 << 20;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Request {
    Status,
    /// Open the output of an allocated trace, start it in these processes, and record it.
    Start {
        trace: Uuid,
        pids: Vec<u32>,
    },
    /// Reply when the trace's events in these processes are on disk. If it is stopped there, that
    /// is all of them.
    Flush {
        trace: Uuid,
        pids: Vec<u32>,
    },
    /// Save a flight recorder's rings in these processes to `dir`, with the daemon's samples.
    /// `--max-size` applies if it `is_bounded`.
    Snapshot {
        trace: Uuid,
        pids: Vec<u32>,
        dir: OsString,
        is_bounded: bool,
    },
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Reply {
    Status(Status),
    Done { output: OsString },
    Failed(String),
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Status {
    pub pid: u32,
    pub recordings: Vec<RecordingStatus>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct RecordingStatus {
    pub name: String,
    pub output: OsString,
    pub pids: Vec<u32>,
    /// Since this daemon took the trace on.
    pub events: u64,
    pub dropped: u64,
    pub failure: Option<String>,
}

fn config() -> impl bincode::config::Config {
    bincode::config::standard().with_limit::<MESSAGE_BYTES>()
}

pub fn send(stream: &mut impl Write, message: &impl Serialize) -> Result<()> {
    let body = bincode::serde::encode_to_vec(message, config())?;
    ensure!(body.len() <= MESSAGE_BYTES, "the message is longer than {MESSAGE_BYTES} bytes");
    Ok(stream.write_all(
        &[&MAGIC[..], &VERSION.to_le_bytes(), &(body.len() as u32).to_le_bytes(), &body].concat(),
    )?)
}

pub fn receive<T: DeserializeOwned>(stream: &mut impl Read) -> Result<T> {
    let mut head = [[0; 4]; 3];
    stream.read_exact(head.as_flattened_mut())?;
    let (version, len) = (u32::from_le_bytes(head[1]), u32::from_le_bytes(head[2]) as usize);
    ensure!(head[0] == MAGIC, "this is not a ust message");
    ensure!(
        version == VERSION,
        "the other side speaks version {version}, and this one version {VERSION}; restart the daemon"
    );
    ensure!(len <= MESSAGE_BYTES, "the message is longer than {MESSAGE_BYTES} bytes");
    let mut body = vec![0; len];
    stream.read_exact(&mut body)?;
    Ok(bincode::serde::decode_from_slice(&body, config()).context("the message makes no sense")?.0)
}
