//! What `--explain` costs a service.

use std::net::{Ipv4Addr, TcpStream};
use std::path::Path;
use std::process::{Command, Stdio};

use anyhow::{Context, Result, ensure};
use nix::sys::signal::Signal;

use crate::bench::{Bench, scratch};
use crate::process::{self, Spawned};
use crate::table::Line;
use crate::ust::Trace;

/// The front's. The backend has the next, and Redis the one after.
const PORT: u16 = 47820;

/// The requests per second of `tests/shop` over 3 s, with 32 connections that never pause. The load
/// generator, Redis, both services and the recorder share all the CPUs, so whatever the recorder
/// uses is taken from the rest. It attaches to both services, and takes every marker.
pub fn shop(bench: &Bench) -> Result<Vec<Line>> {
    let (home, programs) = (scratch(&bench.tmpfs)?, shop_folder().join("target/debug"));
    let mut redis = Command::new("redis-server");
    redis.args(["--bind", "127.0.0.1", "--save", "", "--port", &(PORT + 2).to_string()]);
    let _redis = serve(redis.current_dir(home.path()), PORT + 2)?;
    let backend = serve(&mut Command::new(programs.join("backend")), PORT + 1)?;
    let front = serve(&mut Command::new(programs.join("front")), PORT)?;
    let recorded = |options: &[&str]| {
        let trace = Trace::new(bench, &bench.tmpfs)?;
        let mut recorder = bench.tool("ustctl");
        recorder.args(["record", "-o"]).arg(trace.path()).args(options).arg("-p");
        recorder.args([&front, &backend].map(|service| service.pid().to_string()));
        let mut recorder = Spawned::spawn(recorder.stdin(Stdio::null()))?;
        let rate = warm_rate()?;
        recorder.signal(Signal::SIGINT)?;
        recorder.finish()?;
        let (stats, _) = process::output(trace.reader("stats").arg("--json"))?;
        let stats: serde_json::Value = serde_json::from_str(&stats)?;
        ensure!(stats["dropped"] == 0, "{} events were dropped", stats["dropped"]);
        Ok(rate)
    };
    let [alone, plain, explained] =
        bench.interleave(7, [&warm_rate, &|| recorded(&[]), &|| recorded(&["--explain"])])?;
    let line = |what: &str, rates| {
        Line::new(format!("The shop at full load, {what}"), "requests/s", rates)
    };
    Ok(vec![
        line("`record`", plain.clone()).times("no trace", alone.clone()),
        line("`record --explain`", explained).times("no trace", alone).times("`record`", plain),
    ])
}

fn shop_folder() -> &'static Path {
    Path::new(concat!(env!("CARGO_MANIFEST_DIR"), "/../shop"))
}

/// Returns once it listens on `port`.
fn serve(command: &mut Command, port: u16) -> Result<Spawned> {
    let server = Spawned::spawn(command.env("SHOP_PORT", PORT.to_string()).stdout(Stdio::null()))?;
    process::eventually(|| Ok(TcpStream::connect((Ipv4Addr::LOCALHOST, port))?))?;
    Ok(server)
}

/// The first 2 s are not counted. A recorder attaches in them, and reads the programs' symbols.
fn warm_rate() -> Result<f64> {
    let rate = |time: &str| {
        let mut wrk = Command::new("wrk");
        wrk.args(["-t1", "-c32", "-d", time, &format!("http://127.0.0.1:{PORT}/item/1")]);
        let (report, _) = process::output(&mut wrk)?;
        ensure!(!report.contains("Non-2xx"), "the shop has failed: {report}");
        process::number_after(&report, "Requests/sec:").context("wrk gave no rate")
    };
    rate("2s")?;
    Ok(rate("3s")? as f64)
}
