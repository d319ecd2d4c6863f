//! The hardware and the versions that a table's figures belong to.

use std::fs;
use std::path::Path;
use std::process::Command;

use anyhow::{Context, Result};

use crate::bench::Bench;
use crate::process::{self, number_after};

pub fn describe(bench: &Bench) -> Result<String> {
    let cpuinfo = fs::read_to_string("/proc/cpuinfo")?;
    let model = cpuinfo.lines().find_map(|line| line.strip_prefix("model name")?.split_once(": "));
    let (model, cpus) = (model.context("the CPU has no name")?.1, workload::cpus().len());
    let virtual_ = if cpuinfo.contains(" hypervisor") { " virtual" } else { "" };
    let memory = number_after(&fs::read_to_string("/proc/meminfo")?, "MemTotal:");
    let gib = memory.context("the memory has no size")? >> 20;
    let kernel = fs::read_to_string("/proc/sys/kernel/osrelease")?;
    let clock =
        fs::read_to_string("/sys/devices/system/clocksource/clocksource0/current_clocksource")?;
    let (kernel, clock, disk) = (kernel.trim(), clock.trim(), file_system(&bench.disk)?);

    let [rustc, lttng, babeltrace] = ["rustc", "lttng", "babeltrace2"].map(version);
    let [perfetto, tracing, appender] = ["perfetto-sdk", "tracing", "tracing-appender"].map(locked);
    let scale =
        if bench.scale == 1.0 { String::new() } else { format!(" Scale: {}.", bench.scale) };
    Ok(format!(
        "- {model}, {cpus}{virtual_} CPUs, {gib} GiB, {disk} on the disk.\n\
         - Linux {kernel} with clock source `{clock}`, Rust {}.\n\
         - LTTng {}, babeltrace2 {}, {}, {}, {}.\n\
         - Each figure is the median of the rounds, with the least and the greatest.{scale}\n",
        rustc?, lttng?, babeltrace?, perfetto?, tracing?, appender?,
    ))
}

/// The CPUs' time since boot, in the kernel's ticks.
pub struct CpuTime {
    busy: u64,
    /// A CPU had work, and the hypervisor ran another machine.
    stolen: u64,
}

impl CpuTime {
    pub fn now() -> Result<Self> {
        let stat = fs::read_to_string("/proc/stat")?;
        let ticks: Vec<u64> =
            stat.split_whitespace().skip(1).map_while(|word| word.parse().ok()).collect();
        let &[user, nice, system, _idle, _iowait, irq, softirq, stolen] =
            ticks.first_chunk().context("/proc/stat has too few columns")?;
        Ok(Self { busy: user + nice + system + irq + softirq, stolen })
    }

    /// How much of the time that the CPUs have wanted since was stolen.
    pub fn percent_stolen_since(&self) -> Result<f64> {
        let now = Self::now()?;
        let (busy, stolen) = (now.busy - self.busy, now.stolen - self.stolen);
        Ok(100.0 * stolen as f64 / (busy + stolen).max(1) as f64)
    }
}

fn file_system(dir: &Path) -> Result<String> {
    let (text, _) = process::output(Command::new("df").arg("--output=fstype").arg(dir))?;
    Ok(text.lines().last().unwrap_or_default().trim().to_owned())
}

fn version(program: &str) -> Result<String> {
    // Some rows need no peer. One that does fails by itself.
    let Ok((text, _)) = process::output(Command::new(program).arg("--version")) else {
        return Ok("(not installed)".to_owned());
    };
    let word =
        text.split_whitespace().find(|word| word.starts_with(|it: char| it.is_ascii_digit()));
    Ok(word.with_context(|| format!("{program} gives no version"))?.to_owned())
}

/// A crate's name, and the version that was built.
fn locked(name: &str) -> Result<String> {
    let entry = include_str!("../Cargo.lock").split_once(&format!("\"{name}\"\nversion = \""));
    let version = entry.and_then(|(_, rest)| rest.split('"').next());
    Ok(format!("`{name}` {}", version.with_context(|| format!("{name} is not in Cargo.lock"))?))
}
