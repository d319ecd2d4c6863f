//! `view --filter`.

use std::convert::Infallible;

use ust_abi::filter::Expr;
use ust_analysis::Scan;
use ust_ctf::{Event, Role};
use ust_filter::{Judge, Marker, Reach, Verdict};

use super::input;
use crate::render::units::Count;

pub struct EventFilter {
    judge: Judge,
    /// A bit for each pending verdict, set if the span passes in the end. A first reading finds
    /// them, so that the spans' beginnings keep their place in time.
    passing: Vec<u8>,
}

impl EventFilter {
    pub fn new(expr: &Expr, scan: &mut Scan) -> anyhow::Result<Self> {
        // A verdict may depend on a span's begin, or on the marker's last hit.
        scan.extend_reach(ust_analysis::Reach::FromStart);
        let catalog = scan.catalog();
        let shown =
            Vec::from_iter(catalog.classes().filter(|it| scan.is_selected(it.0)).map(|it| it.1));
        ust_filter::check(
            expr,
            Reach::Spans,
            shown.iter().filter_map(|it| Marker::of_class(it)),
            false,
        )?;
        let mut late_fields =
            shown.iter().filter(|it| it.role == Role::Late).flat_map(|it| &it.fields);
        let may_come_late = late_fields.any(|field| expr.fields().any(|it| it.0 == field.name));

        let (mut judge, mut passing) = (Judge::new(expr.clone(), may_come_late), Vec::new());
        let mut settle = |number, verdict| {
            let (byte, bit) = place(number);
            passing.resize(passing.len().max(byte + 1), 0);
            passing[byte] |= if verdict == Verdict::Fail { 0 } else { bit };
        };
        if judge.may_wait() {
            let selected =
                Vec::from_iter(catalog.markers().map(|(marker, _)| scan.is_selected(marker)));
            let Ok(()) = scan.try_pass_all::<Infallible>(|event| {
                // Both readings must judge the same events, for the verdicts' numbers to agree.
                if selected[catalog.meaning(event).0.index()] {
                    let verdict = judge.judge(event);
                    judge.settled().into_iter().for_each(|number| settle(number, verdict));
                }
                Ok(())
            });
            judge.unfinished().for_each(|(number, verdict)| settle(number, verdict));
        }
        Ok(Self { judge: Judge::new(expr.clone(), may_come_late), passing })
    }

    /// Takes every event of the selected markers. Those of a marker that lacks the filter's fields
    /// pass.
    pub fn passes(&mut self, event: &Event) -> bool {
        match self.judge.judge(event) {
            Verdict::Pending(number) => {
                let (byte, bit) = place(number);
                self.passing.get(byte).is_some_and(|bits| bits & bit != 0)
            }
            verdict => verdict != Verdict::Fail,
        }
    }

    pub fn note_limit(&self) {
        if self.judge.has_forgotten() {
            input::note(format_args!(
                "warning: --filter follows at most {} open spans or intervals, so it misjudged some events",
                Count(Judge::MEMORY as u64)
            ));
        }
    }
}

fn place(number: u64) -> (usize, u8) {
    ((number / 8) as usize, 1 << (number % 8))
}
