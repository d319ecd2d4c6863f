//! What `top` shows at one moment, and its form as plain tables.

use std::io::{self, Write};

use ust_analysis::profile::{FunctionId, Functions, Weights};
use ust_analysis::weighing::Basis;

use super::hotspots::Hotspots;
use super::markers::{self, Row};
use crate::profile::{blocked_headline, headline, print_functions};
use crate::render::style::Palette;
use crate::render::table::Table;
use crate::render::units::{Count, Nanos};

const PLAIN_ROWS: usize = 20;

/// How the user wants the functions ranked.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Order {
    pub by_total: bool,
    pub inlined: bool,
}

pub struct Report {
    pub headline: String,
    pub weights: Weights,
    pub ranking: Vec<FunctionId>,
    pub markers: Vec<Row>,
    pub warning: Option<String>,
}

impl Report {
    pub fn new(hotspots: &Hotspots, markers: &[Row], order: Order) -> Self {
        let (weights, waiting) = hotspots.weigh(order.inlined);
        let (mut headline, unnamed) = match hotspots.weighing.basis() {
            Basis::Samples => (
                headline(&weights, hotspots.lost, hotspots.sampling.as_slice()),
                Count(waiting).to_string(),
            ),
            Basis::BlockedTime => (blocked_headline(&weights, 0), Nanos(waiting).to_string()),
        };
        if waiting > 0 {
            headline += &format!(", {unnamed} awaiting names");
        }
        let ranking = weights.ranking(&hotspots.functions, order.by_total);
        let warning = hotspots.warning.clone();
        Self { headline, weights, ranking, markers: markers.to_vec(), warning }
    }

    pub fn print(&self, out: &mut impl Write, functions: &Functions) -> io::Result<()> {
        let plain = Palette::default();
        writeln!(out, "{}", self.headline)?;
        let shown = &self.ranking[..self.ranking.len().min(PLAIN_ROWS)];
        print_functions(out, plain, functions, &self.weights, shown)?;
        let mut table = Table::new(&markers::TITLES);
        self.markers.iter().for_each(|row| table.row(&row.name, row.figures()));
        table.print(out, plain)?;
        writeln!(out)?;
        out.flush()
    }
}
