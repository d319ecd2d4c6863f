//! Changes the traces of a segment.

use std::cell::OnceCell;
use std::fs::{File, TryLockError};
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, anyhow, bail};
use ust_abi::spec::{Spec, State};
use ust_abi::{arm, limits, test_point};
use uuid::Uuid;

use crate::kernel;
use crate::segment::Segment;

/// Another controller holds the lock for a few milliseconds, or a second at most, unless it is stopped.
const LOCK_PATIENCE: Duration = Duration::from_secs(3);

/// A trace as one segment holds it.
#[derive(Clone, Debug)]
pub struct Trace {
    pub slot: usize,
    pub spec: Spec,
}

impl Trace {
    pub fn uuid(&self) -> Uuid {
        Uuid::from_bytes(self.spec.settings.uuid)
    }
}

/// The kernel releases it if the controller is killed.
struct Turn<'a>(&'a File);

impl Drop for Turn<'_> {
    fn drop(&mut self) {
        // Closing the file releases it too.
        _ = self.0.unlock();
    }
}

impl Segment {
    pub fn traces(&self) -> impl Iterator<Item = Trace> {
        (0..limits::TRACES).filter_map(|slot| Some(Trace { slot, spec: self.base().spec(slot)? }))
    }

    pub fn trace_named(&self, name: &str) -> Option<Trace> {
        self.traces().find(|trace| trace.spec.name == name)
    }

    pub fn trace(&self, uuid: Uuid) -> Option<Trace> {
        self.traces().find(|trace| trace.uuid() == uuid)
    }

    /// Changes, makes or destroys the trace `name`, in one step or not at all, and sets its gates
    /// afresh. A trace whose state needs rings is given them.
    pub fn edit(
        &self,
        name: &str,
        change: impl FnOnce(&mut Option<Spec>) -> Result<()>,
    ) -> Result<()> {
        let _turn = self.take_turn()?;
        let old = self.trace_named(name);
        let mut spec = old.as_ref().map(|trace| trace.spec.clone());
        change(&mut spec)?;
        let free = || (0..limits::TRACES).find(|&slot| self.base().spec(slot).is_none());
        let slot = match old.as_ref().map(|trace| trace.slot).or_else(free) {
            _ if old.is_none() && spec.is_none() => return Ok(()),
            Some(slot) => slot,
            None => bail!(
                "process {} has {} traces, which is the most; `ustctl status {0}` lists them",
                self.pid,
                limits::TRACES
            ),
        };
        if let Some(Spec { settings, .. }) = &mut spec
            && settings.state() >= State::Allocated
            && settings.area == 0
        {
            self.allot(slot, settings)
                .with_context(|| format!("process {} cannot have these rings", self.pid))?;
        }
        let too_long = |_| {
            anyhow!(
                "the trace's rules and options take more than {} KiB; use wildcards",
                limits::SPEC_BYTES >> 10
            )
        };
        if spec.as_ref() != old.as_ref().map(|trace| &trace.spec) {
            self.base().publish_spec(slot, spec.as_ref()).map_err(too_long)?;
        }
        test_point::reach("spec-published");
        let armed = self.base().handshake.after_new_rules(|| self.set_gates(slot, spec.as_ref()));

        let area = spec.map_or(0, |spec| spec.settings.area);
        if let Some(old) = old.filter(|old| old.spec.settings.area != area) {
            self.free(&old.spec.settings);
        }
        self.wake_consumer(slot);
        armed
    }

    /// Moves the trace to a state, if the segment has it.
    pub fn set_state(&self, uuid: Uuid, state: State) -> Result<()> {
        self.edit_by_uuid(uuid, |spec| {
            spec.iter_mut().for_each(|spec| spec.settings.set_state(state))
        })
    }

    pub fn destroy(&self, uuid: Uuid) -> Result<()> {
        self.edit_by_uuid(uuid, |spec| *spec = None)
    }

    pub fn edit_by_uuid(&self, uuid: Uuid, change: impl FnOnce(&mut Option<Spec>)) -> Result<()> {
        let Some(trace) = self.trace(uuid) else { return Ok(()) };
        self.edit(&trace.spec.name, |spec| {
            if spec.as_ref().is_some_and(|spec| spec.settings.uuid == uuid.into_bytes()) {
                change(spec);
            }
            Ok(())
        })
    }

    pub fn wake_consumer(&self, slot: usize) {
        let doorbell = &self.base().slots[slot].doorbell;
        doorbell.store(0, Relaxed);
        kernel::futex_wake(doorbell);
    }

    fn take_turn(&self) -> Result<Turn<'_>> {
        let deadline = Instant::now() + LOCK_PATIENCE;
        loop {
            match self.file.try_lock() {
                Ok(()) => return Ok(Turn(&self.file)),
                Err(TryLockError::WouldBlock) if Instant::now() < deadline => {
                    std::thread::sleep(Duration::from_millis(1))
                }
                Err(TryLockError::WouldBlock) => {
                    bail!("another controller is changing process {}, and may be stopped", self.pid)
                }
                Err(TryLockError::Error(error)) => {
                    return Err(error).context("cannot lock the segment");
                }
            }
        }
    }

    fn set_gates(&self, slot: usize, spec: Option<&Spec>) -> Result<()> {
        let (catalog, mapped) = (self.catalog(), OnceCell::new());
        let area = || {
            mapped.get_or_init(|| self.area(&spec?.settings).ok()).as_ref().map(|area| *area.get())
        };
        if spec.is_some_and(|spec| spec.settings.state() == State::Running) {
            let armed = arm::set_gates(
                self.base(),
                slot,
                spec,
                area,
                catalog.entries(),
                catalog.pointer_bits,
            );
            return armed.map_err(|_| {
                anyhow!("the trace has no room for more filters, so some markers record every hit")
            });
        }
        (0..catalog.count()).for_each(|site| self.base().close_gate(site, slot));
        Ok(())
    }
}
