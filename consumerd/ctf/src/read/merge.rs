//! Merges runs of batches into one sequence of events in time order.

use std::cmp::Reverse;
use std::collections::BinaryHeap;

use super::batch::{Batch, Events};
use super::damage::{Damage, DamageLog};
use crate::event::Event;

/// `R` is a [`Run`](super::run::Run), or an adapter over one that leaves out some batches. Events
/// of the same time come in the order of their runs.
#[derive(Debug)]
pub struct Merge<R> {
    cursors: Vec<Cursor<R>>,
    /// The cursor whose event was returned last.
    current: Option<usize>,
    /// The other cursors, by the time of their next event.
    waiting: BinaryHeap<Reverse<(i64, usize)>>,
    log: Log,
}

#[derive(Debug, Default)]
struct Log {
    damage: DamageLog,
    bytes_read: u64,
}

/// A place in one run.
#[derive(Debug)]
struct Cursor<R> {
    /// The run's index among those that the merge was given.
    run: usize,
    batches: R,
    events: Events,
    /// A cursor starts before its first event, so a run takes little memory until its time comes.
    is_at_event: bool,
}

impl<R: Iterator<Item = Result<Batch, Damage>>> Merge<R> {
    pub fn new(runs: impl IntoIterator<Item = R>) -> Self {
        Self::with_damage(runs, DamageLog::default())
    }

    /// As [`Merge::new`], with damage that is known already.
    pub(super) fn with_damage(runs: impl IntoIterator<Item = R>, damage: DamageLog) -> Self {
        let (mut cursors, mut log) = (Vec::new(), Log { damage, bytes_read: 0 });
        for (run, mut batches) in runs.into_iter().enumerate() {
            if let Some(events) = next_batch(&mut batches, &mut log) {
                cursors.push(Cursor { run, batches, events, is_at_event: false });
            }
        }
        let starts = cursors.iter().map(|cursor| cursor.events.shared_time());
        let waiting = starts.zip(0..).map(Reverse).collect();
        Self { cursors, current: None, waiting, log }
    }

    /// The next event. What cannot be read is passed over and added to [`Merge::damage`].
    // Returning an event through memory would cost more than decoding it does.
    #[inline(always)]
    pub fn next_event(&mut self) -> Option<Event<'_>> {
        let index = self.advance()?;
        self.cursors[index].events.current()
    }

    /// Gives `visit` all the events that are left, until it fails. `progress` is told the
    /// [`Merge::bytes_read`] when they grow.
    #[inline(always)]
    pub fn try_for_each<E>(
        &mut self,
        mut visit: impl FnMut(Event<'_>) -> Result<(), E>,
        mut progress: impl FnMut(u64),
    ) -> Result<(), E> {
        let (mut next, mut told) = (self.advance(), 0);
        while let Some(index) = next {
            if std::mem::replace(&mut told, self.log.bytes_read) != told {
                progress(told);
            }
            let last = self.waiting.peek().map_or(i64::MAX, |&Reverse((time, other))| {
                time.saturating_sub((other < index).into())
            });
            let events = &mut self.cursors[index].events;
            let time = events.visit_until(last, &mut visit)?.then(|| events.shared_time());
            next = time
                .and_then(|time| self.choose(index, time))
                .or_else(|| self.advance_out_of_line());
        }
        Ok(())
    }

    #[inline(never)]
    fn advance_out_of_line(&mut self) -> Option<usize> {
        self.advance()
    }

    /// The next event, with the index of its run.
    #[inline(always)]
    pub(crate) fn next_with_run(&mut self) -> Option<(usize, Event<'_>)> {
        let index = self.advance()?;
        let cursor = &self.cursors[index];
        Some((cursor.run, cursor.events.current()?))
    }

    /// The first few damaged places.
    pub fn damage(&self) -> &[Damage] {
        &self.log.damage.first
    }

    pub fn damage_log(&self) -> &DamageLog {
        &self.log.damage
    }

    /// The size of the batches that have been begun.
    pub fn bytes_read(&self) -> u64 {
        self.log.bytes_read
    }

    /// Moves to the next event, and returns the index of its cursor.
    #[inline(always)]
    fn advance(&mut self) -> Option<usize> {
        loop {
            let moved = self
                .current
                .and_then(|index| Some((index, self.cursors[index].advance(&mut self.log)?)));
            let chosen = match moved {
                Some((index, time)) => self.choose(index, time),
                None => {
                    self.current = self.waiting.pop().map(|Reverse((_, index))| index);
                    Some(self.current?).filter(|&index| self.cursors[index].is_at_event)
                }
            };
            if chosen.is_some() {
                return chosen;
            }
        }
    }

    /// The current cursor, at `index`, has moved to an event at `time`. This makes the earliest cursor
    /// the current one, and returns its index unless it has yet to move to its first event.
    #[inline(always)]
    fn choose(&mut self, index: usize, time: i64) -> Option<usize> {
        // Many events in a row come from one run, and those leave the heap as it is.
        let Some(mut earlier) = self.waiting.peek_mut().filter(|other| other.0 < (time, index))
        else {
            return Some(index);
        };
        self.current = Some(earlier.0.1);
        *earlier = Reverse((time, index));
        self.current.filter(|&index| self.cursors[index].is_at_event)
    }
}

impl<R: Iterator<Item = Result<Batch, Damage>>> Cursor<R> {
    /// Moves to the run's next event, and returns its time.
    #[inline(always)]
    fn advance(&mut self, log: &mut Log) -> Option<i64> {
        while !self.events.advance() {
            self.begin_next_batch(log)?;
        }
        self.is_at_event = true;
        Some(self.events.shared_time())
    }

    #[cold]
    fn begin_next_batch(&mut self, log: &mut Log) -> Option<()> {
        if let Some(damage) = self.events.take_damage() {
            log.damage.push(damage);
        }
        self.events = next_batch(&mut self.batches, log)?;
        Some(())
    }
}

fn next_batch(
    batches: &mut impl Iterator<Item = Result<Batch, Damage>>,
    log: &mut Log,
) -> Option<Events> {
    loop {
        match batches.next()? {
            Ok(batch) => {
                log.bytes_read += batch.size();
                return Some(batch.into_events());
            }
            Err(damage) => log.damage.push(damage),
        }
    }
}
