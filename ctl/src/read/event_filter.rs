//! `view --filter`.

use std::collections::HashSet;

use ust_abi::filter::Expr;
use ust_ctf::{Event, Reader, Role};
use ust_filter::{self as filter, Judge, Verdict};

use super::input;

pub struct EventFilter {
    judge: Judge,
    /// The spans whose duration passes, by process and id. A first reading finds them, so that
    /// their beginnings keep their place in time.
    passing: HashSet<(u32, Option<u64>)>,
}

impl EventFilter {
    pub fn new(expr: &Expr, markers: &[String], reader: &Reader) -> anyhow::Result<Self> {
        let classes = reader.classes().map(|(_, class)| class);
        let shown =
            classes.filter(|class| class.role != Role::End && input::selects(markers, &class.name));
        filter::check(expr, shown.map(|class| (class.name.as_str(), Judge::schema(class))), false)?;

        let (mut judge, mut passing) = (Judge::new(expr.clone()), HashSet::new());
        if judge.may_wait() {
            let mut reader =
                Reader::open(&reader.traces().iter().map(|trace| &trace.dir).collect::<Vec<_>>())?;
            while let Some(event) = reader.next_event() {
                if judge.judge(&event) == Verdict::Pass && event.class.role == Role::End {
                    passing.insert((event.pid, event.span_id()));
                }
            }
        }
        Ok(Self { judge: Judge::new(expr.clone()), passing })
    }

    /// The events of a marker that lacks the filter's fields pass.
    pub fn passes(&mut self, event: &Event) -> bool {
        match self.judge.judge(event) {
            Verdict::Pending => self.passing.contains(&(event.pid, event.span_id())),
            verdict => verdict != Verdict::Fail,
        }
    }
}
