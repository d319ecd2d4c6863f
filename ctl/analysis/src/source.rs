//! The events of a scan: the traces' own, with calls and pairs made into spans, and secrets redacted.

use std::convert::Infallible;
use std::num::NonZeroUsize;
use std::rc::Rc;

use rayon::prelude::*;
use ust_ctf::{Event, Merge, Reader, Run, Times};

use crate::calls::{Calls, CallsAs};
use crate::catalog::Catalog;
use crate::pairing::{Pair, Pairer};
use crate::redaction::Redactor;

/// So many slices are read before their results are joined. Each result takes memory until then, so
/// this is also the most threads that can help.
const SLICES_AT_ONCE: usize = 32;

/// Is told the number of the pass, the bytes read and the bytes in all.
pub type Watcher = Box<dyn FnMut(u32, u64, u64)>;

pub struct Source {
    pub passes: Passes,
    pub catalog: Rc<Catalog>,
    pub pairer: Pairer,
    calls: Calls,
    redactor: Redactor,
}

/// Reads the traces' own events.
pub struct Passes {
    pub reader: Reader,
    pub watcher: Watcher,
    count: u32,
}

impl Source {
    pub fn new(reader: Reader, pairs: &[Pair], redacted: &[String]) -> Self {
        let pairer = Pairer::new(pairs, reader.classes());
        let redactor = Redactor::new(reader.classes().chain(pairer.classes()), redacted);
        let calls = Calls::default();
        let catalog = Rc::new(Catalog::new(&reader, &pairer, &calls, &redactor));
        let passes = Passes { reader, watcher: Box::new(|_, _, _| ()), count: 0 };
        Self { passes, catalog, pairer, calls, redactor }
    }

    /// For each trace, all of its time.
    pub fn all_times(&self) -> Vec<Times> {
        vec![Times::ALL; self.passes.reader.traces().len()]
    }

    /// Whether it makes spans, which it can do only in a pass over all events.
    pub fn makes_spans(&self) -> bool {
        !self.pairer.is_idle() || !self.calls.is_idle()
    }

    /// Whether it gives the traces' events as they are.
    pub fn is_plain(&self) -> bool {
        !self.makes_spans() && self.redactor.is_idle()
    }

    pub fn survey_pairs(&mut self) {
        if !self.pairer.is_idle() {
            let Ok(()) = self.passes.read::<Infallible>(&self.all_times(), |event| {
                self.pairer.survey(self.catalog.thread(&event), &event);
                Ok(())
            });
            self.pairer.finish_survey();
        }
    }

    pub fn show_calls(&mut self, shown: CallsAs) {
        self.calls = Calls::new(&self.passes.reader, shown, self.catalog.class_count());
        if !self.calls.is_idle() {
            let Ok(()) = self.passes.read::<Infallible>(&self.all_times(), |event| {
                self.calls.survey(&self.catalog, &event);
                Ok(())
            });
            self.calls.finish_survey();
            let catalog =
                Catalog::new(&self.passes.reader, &self.pairer, &self.calls, &self.redactor);
            self.catalog = Rc::new(catalog);
        }
    }

    /// Gives `visit` each event of `times` in time order, until it fails.
    #[inline]
    pub fn read<E>(
        &mut self,
        times: &[Times],
        mut visit: impl FnMut(&Event) -> Result<(), E>,
    ) -> Result<(), E> {
        if self.is_plain() {
            return self.passes.read(times, |event| visit(&event));
        }
        let Self { passes, catalog, calls, pairer, redactor } = self;
        let visit: &mut dyn FnMut(&Event) -> Result<(), E> = &mut visit;
        let mut redact = |event: &Event| visit(&redactor.apply(event));
        pairer.rewind(catalog);
        let mut pair = |event: &Event| match pairer.is_idle() {
            true => redact(event),
            false => pairer.apply(catalog.thread(event), event, &mut redact),
        };
        calls.rewind(catalog);
        passes.read(times, |event| match calls.is_idle() {
            true => pair(&event),
            false => calls.apply(catalog, &event, &mut pair),
        })
    }
}

impl Passes {
    #[inline]
    fn read<E>(
        &mut self,
        times: &[Times],
        visit: impl FnMut(Event) -> Result<(), E>,
    ) -> Result<(), E> {
        self.reader.seek(times);
        self.count += 1;
        self.reader.try_for_each(visit, |read, total| (self.watcher)(self.count, read, total))
    }

    /// Has all the CPUs `digest` slices of the events of `times`, and gives `join` the results in time
    /// order. It gives up where `join` does, and at any damage. An ordinary pass must then
    /// do the work from the start.
    pub fn read_slices<T: Send>(
        &mut self,
        times: &[Times],
        digest: impl Fn(&mut Merge<Run>) -> T + Sync,
        mut join: impl FnMut(T) -> Option<()>,
    ) -> Option<()> {
        self.reader.seek(times);
        let mut slices = self.reader.slices()?.into_iter();
        let cpus = std::thread::available_parallelism().map_or(1, NonZeroUsize::get);
        let threads = cpus.min(SLICES_AT_ONCE).min(slices.len());
        let pool = rayon::ThreadPoolBuilder::new().num_threads(threads).build().ok()?;
        let (mut read, total) = (0, slices.as_slice().iter().map(|slice| slice.bytes).sum());
        self.count += 1;
        while slices.len() > 0 {
            let batch = Vec::from_iter(slices.by_ref().take(SLICES_AT_ONCE / threads * threads));
            read += batch.iter().map(|slice| slice.bytes).sum::<u64>();
            let results = batch.into_par_iter().with_max_len(1).map(|slice| {
                let mut events = slice.events();
                Some(digest(&mut events)).filter(|_| events.damage().is_empty())
            });
            let results: Vec<_> = pool.install(|| results.collect::<Option<_>>())?;
            results.into_iter().try_for_each(&mut join)?;
            (self.watcher)(self.count, read, total);
        }
        Some(())
    }
}
