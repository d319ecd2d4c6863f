//! Lets root trust the config of a trace in another user's process.
//!
//! A config names a folder to write to, and the program can change it. So whoever chooses the folder
//! also keeps a copy of the config, a *voucher*, where only that user can write, and the two are compared.
//!
//! A voucher stays for as long as its trace exists. A tool that is at work on a trace holds a lock on the
//! voucher, since no process may have the trace at that moment. An unlocked voucher is stale once no process
//! and no file under `UST_SHM_DIR` has its trace.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::fs::{self, DirBuilder, File};
use std::io::{self, Write};
use std::os::unix::fs::{DirBuilderExt, FileExt, MetadataExt};
use std::path::{Path, PathBuf};
use std::sync::Mutex;

use anyhow::{Result, ensure};
use serde::{Deserialize, Serialize};
use ust_abi::host::{INITIAL_PID_NAMESPACE, own_pid_namespace};
use ust_abi::spec::Spec;
use ust_control::{Segment, absent_from_processes, is_in_shm_dir};
use uuid::Uuid;

use crate::config::OutputConfig;
use crate::lock;

/// Only root can attach to another user's process. The folder goes with a reboot, as processes do.
const FOLDER: &str = "/run/ust";

/// The vouchers that this process holds locks on.
static HELD: Mutex<BTreeMap<Uuid, File>> = Mutex::new(BTreeMap::new());

/// In its file, a line of JSON for the config and then one for each place.
struct Voucher {
    config: OutputConfig,
    /// Release 0.1.0 wrote none, and took no lock, so its vouchers are never found stale.
    places: Vec<Place>,
}

/// Where a trace may exist.
#[derive(PartialEq, Serialize, Deserialize)]
enum Place {
    /// The processes that can be seen from the PID namespace with this inode.
    PidNamespace(u64),
    ShmDir(OsString),
}

impl Voucher {
    fn read(trace: Uuid) -> Option<Self> {
        let text = fs::read_to_string(path(trace)).ok()?;
        let mut lines = text.lines();
        let config = serde_json::from_str(lines.next()?).ok()?;
        Some(Self { config, places: lines.flat_map(serde_json::from_str).collect() })
    }

    /// Whether all the processes that may have the trace can be seen from here. A container may share
    /// the folder with its host.
    fn can_be_judged(&self) -> bool {
        let is_in_sight = |place: &Place| match *place {
            Place::PidNamespace(inode) => {
                own_pid_namespace().is_some_and(|own| own == inode || own == INITIAL_PID_NAMESPACE)
            }
            Place::ShmDir(_) => true,
        };
        !self.places.is_empty() && self.places.iter().all(is_in_sight)
    }

    fn is_kept_for_recovery(&self, trace: Uuid) -> bool {
        let holds = |place: &Place| matches!(place, Place::ShmDir(dir) if is_in_shm_dir(trace, dir.as_ref()));
        self.places.iter().any(holds)
    }
}

fn path(trace: Uuid) -> PathBuf {
    Path::new(FOLDER).join(trace.to_string())
}

fn line(value: &impl Serialize) -> String {
    serde_json::to_string(value).expect("it is plain data") + "\n"
}

/// The part of a config that its user chose.
fn chosen(config: &OutputConfig) -> OutputConfig {
    OutputConfig { begun: false, ..config.clone() }
}

/// Records that this user chose the config, if that could ever be doubted. This process then holds
/// the voucher.
pub fn vouch(trace: Uuid, config: &OutputConfig) {
    if nix::unistd::geteuid().is_root() {
        // Without the voucher, the config is refused if it is ever doubted, with a message.
        _ = write_voucher(trace, config);
    }
}

fn write_voucher(trace: Uuid, config: &OutputConfig) -> io::Result<()> {
    DirBuilder::new().recursive(true).mode(0o700).create(FOLDER)?;
    let file = File::options().write(true).create(true).truncate(false).open(path(trace))?;
    // Before the voucher says anything, so that no sweep finds it complete and unlocked.
    file.lock_shared()?;
    let mut places = Voucher::read(trace).map_or_else(Vec::new, |voucher| voucher.places);
    places.extend(own_pid_namespace().map(Place::PidNamespace).filter(|it| !places.contains(it)));
    let text = line(&chosen(config)) + &places.iter().map(line).collect::<String>();
    // In place, because other tools may hold locks on this very file.
    file.write_all_at(text.as_bytes(), 0)?;
    file.set_len(text.len() as u64)?;
    lock(&HELD).insert(trace, file);
    Ok(())
}

/// Locks the voucher that another tool has written, if there is one.
pub fn lock_existing(trace: Uuid) {
    if let Ok(file) = File::open(path(trace))
        && file.lock_shared().is_ok()
    {
        lock(&HELD).insert(trace, file);
    }
}

/// If the segment is another user's file, keeps the voucher for as long as `ustctl recover` can find
/// the trace there.
pub fn keep_for_recovery(trace: Uuid, segment: &Segment) {
    let is_foreign = |file: &&Path| fs::metadata(file).is_ok_and(|file| file.uid() != 0);
    let Some(dir) = segment.path.as_deref().filter(is_foreign).and_then(Path::parent) else {
        return;
    };
    let place = Place::ShmDir(dir.into());
    if Voucher::read(trace)
        .is_some_and(|voucher| !voucher.places.is_empty() && !voucher.places.contains(&place))
    {
        // Without it, `recover` still saves what is in the rings.
        _ = (File::options().append(true).open(path(trace)))
            .and_then(|mut file| file.write_all(line(&place).as_bytes()));
    }
}

/// Removes the voucher of a trace that has ended everywhere.
pub fn remove(trace: Uuid) {
    // There may be none.
    _ = fs::remove_file(path(trace));
    lock(&HELD).remove(&trace);
}

/// Removes the vouchers of those of `traces` that no longer exist, whoever holds them.
pub fn remove_if_stale(mut traces: Vec<Uuid>) {
    let may_go =
        |trace, voucher: Voucher| voucher.can_be_judged() && !voucher.is_kept_for_recovery(trace);
    traces.retain(|&trace| Voucher::read(trace).is_some_and(|voucher| may_go(trace, voucher)));
    absent_from_processes(traces).into_iter().for_each(remove);
}

/// Unlocks the vouchers of the traces that this process `is_done_with`, and says which those are.
pub fn unlock(is_done_with: impl Fn(Uuid) -> bool) -> Vec<Uuid> {
    let mut held = lock(&HELD);
    let done: Vec<_> = held.keys().copied().filter(|&trace| is_done_with(trace)).collect();
    held.retain(|trace, _| !done.contains(trace));
    done
}

/// Removes every stale voucher. It is for a tool that is at work on no trace.
pub fn sweep() {
    unlock(|_| true);
    let entries = fs::read_dir(FOLDER).into_iter().flatten().flatten();
    let traces = entries.filter_map(|entry| entry.file_name().to_str()?.parse().ok());
    // A voucher is locked before it is written, so it must be read before its lock is tested.
    let is_written =
        |&trace: &Uuid| Voucher::read(trace).is_some_and(|voucher| !voucher.places.is_empty());
    let is_unlocked = |&trace: &Uuid| File::open(path(trace)).is_ok_and(|it| it.try_lock().is_ok());
    remove_if_stale(traces.filter(is_written).filter(is_unlocked).collect());
}

fn is_vouched(spec: &Spec) -> bool {
    let voucher = Voucher::read(Uuid::from_bytes(spec.settings.uuid));
    voucher.is_some_and(|voucher| voucher.config == chosen(&OutputConfig::of(spec)))
}

/// Whether this user began the trace, and so may act on it in other processes too.
pub fn is_own(segment: &Segment, spec: &Spec) -> bool {
    matches!(segment.foreign_writer(nix::unistd::geteuid().as_raw()), Ok(None)) || is_vouched(spec)
}

/// The trace's config, if this user may act on it.
pub fn trusted_config(segment: &Segment, spec: &Spec) -> Result<OutputConfig> {
    let config = OutputConfig::of(spec);
    let Some(owner) = segment.foreign_writer(nix::unistd::geteuid().as_raw())? else {
        return Ok(config);
    };
    ensure!(
        config == OutputConfig::default() || is_vouched(spec),
        "trace {:?} of process {} was set up by its own user (uid {owner}); run the command as that user",
        spec.name,
        segment.pid
    );
    Ok(config)
}
