//! Huge, endless and deeply nested input, under a limit on memory.

use std::fs::{self, File};
use std::os::unix::fs::{FileExt, symlink};
use std::path::Path;
use std::process::Output;

use tempfile::TempDir;

use crate::command::*;
use crate::script::*;

const TERABYTE: u64 = 1 << 40;
/// The length of a packet's head, and places in it. See `docs/trace-format.md`.
const HEAD_LEN: usize = 120;
const EVENT_COUNT: u64 = 60;
const TIMESTAMP_END: u64 = 72;
const SIZES: [u64; 2] = [80, 88];

/// Runs `ustctl` in `dir`, after the shell's `ulimit` with these options.
fn run_with(ulimit: &str, arguments: &str, dir: &Path) -> Output {
    let mut command = with_deadline("sh");
    command.args(["-c", &format!("ulimit {ulimit} && exec \"$0\" {arguments}")]);
    command.arg(env!("CARGO_BIN_EXE_ustctl")).current_dir(dir).output().unwrap()
}

fn run(arguments: &str, dir: &Path) -> Output {
    run_with("-v 1000000", arguments, dir)
}

#[track_caller]
fn assert_says(output: &Output, status: i32, words: &str) {
    assert_eq!(output.status.code(), Some(status), "{}", stderr(output));
    assert!(stderr(output).contains(words), "{}", stderr(output));
}

fn lines(output: &Output) -> Vec<&str> {
    str::from_utf8(&output.stdout).unwrap().lines().collect()
}

fn make_fifo(path: &Path) {
    let mut command = with_deadline("mkfifo");
    command.arg(path);
    stdout(command);
}

/// A trace of one packet with three events, that packet, and its file.
fn one_packet() -> (TempDir, Vec<u8>, File) {
    let mut script = Script::new();
    for n in 0..3 {
        script.after(US).mark("t/n", &[("n", number(n))]);
    }
    let dir = script.finish();
    let path = dir.path().join("stream_0_0");
    (dir, fs::read(&path).unwrap(), File::options().write(true).open(path).unwrap())
}

#[test]
fn what_is_not_a_regular_file_is_refused_by_name() {
    let (dir, ..) = one_packet();
    let stream = dir.path().join("stream_0_0");
    make_fifo(&dir.path().join("fifo"));
    for target in ["fifo", "/dev/zero", "ust"] {
        fs::remove_file(&stream).unwrap();
        symlink(target, &stream).unwrap();
        for arguments in ["view .", "list-markers stream_0_0"] {
            let output = run(arguments, dir.path());
            assert_says(&output, 1, "stream_0_0\"");
            assert_says(&output, 1, "not a regular file");
        }
    }
}

#[test]
fn folders_that_loop_or_nest_deeply_are_read_once() {
    let (dir, ..) = one_packet();
    symlink(".", dir.path().join("loop")).unwrap();
    fs::create_dir_all(dir.path().join("d/".repeat(500))).unwrap();
    let output = run("view .", dir.path());
    assert!(output.status.success() && lines(&output).len() == 3, "{output:?}");
}

#[test]
fn a_packet_is_found_beyond_a_hole_of_a_terabyte() {
    let (dir, packet, file) = one_packet();
    file.write_all_at(&packet, TERABYTE).unwrap();
    file.set_len(2 * TERABYTE).unwrap();
    let output = run("view .", dir.path());
    assert_says(&output, 1, "damage in 2 places");
    assert_eq!(lines(&output).len(), 6);
}

#[test]
fn the_search_for_a_packet_ends_after_64_mib() {
    let (dir, packet, file) = one_packet();
    file.write_all_at(&[vec![1; 65 << 20], packet.clone()].concat(), packet.len() as u64).unwrap();
    let output = run("view .", dir.path());
    assert_says(&output, 1, "the next 64 MiB hold no packet");
    assert_eq!(lines(&output).len(), 3);
}

#[test]
fn zeros_in_a_packet_that_claims_to_be_huge_are_not_events() {
    // With either claim alone, the other part of the head gives the zeros away.
    for (place, claim) in [(EVENT_COUNT, &[0xFF; 4][..]), (TIMESTAMP_END, &[0xFF; 8])] {
        let (dir, _, file) = one_packet();
        file.set_len(64 << 20).unwrap();
        file.write_all_at(claim, place).unwrap();
        for size in SIZES {
            file.write_all_at(&(8 * (64_u64 << 20)).to_le_bytes(), size).unwrap();
        }
        let output = run("view .", dir.path());
        assert_says(&output, 1, "does not agree with its head");
        assert_eq!(lines(&output).len(), 3);
    }
}

#[test]
fn an_event_or_a_class_that_is_too_large_is_damage() {
    let names: Vec<_> = (0..257).map(|n| format!("f{n}")).collect();
    let many: Vec<_> = names.iter().map(|name| (&**name, flag(true))).collect();
    let (longest, too_long) = (vec![0xFF; 256 << 10], vec![b'x'; 1 << 20]);
    for fields in [&many[..], &[("text", Arg::Text(&too_long))]] {
        let mut script = Script::new();
        script.mark("t/fits", &[("text", Arg::Text(&longest))]).mark("t/large", fields);
        let output = run("view .", script.finish().path());
        assert_says(&output, 1, "not whole events");
        assert_eq!(lines(&output).len(), 1);
    }
}

#[test]
fn damage_at_every_packet_is_counted_and_not_kept() {
    let (dir, packet, file) = one_packet();
    let mut empty = packet[..HEAD_LEN].to_vec();
    for size in SIZES {
        empty[size as usize..][..8].copy_from_slice(&(8 * HEAD_LEN as u64).to_le_bytes());
    }
    empty.push(0);
    file.write_all_at(&empty.repeat(50_000), packet.len() as u64).unwrap();
    assert_says(&run_with("-d 8000", "stats .", dir.path()), 1, "damage in 50,000 places");
}

#[test]
fn running_out_of_memory_is_an_error_that_names_the_limit() {
    let mut script = Script::new();
    for id in 0..100_000 {
        script.after(US).begin("t/open", &[id], &[]);
    }
    let dir = script.finish();
    for arguments in ["view .", "stats .", "slow .", "export . --format perfetto -o -"] {
        let output = run_with("-d 6144", arguments, dir.path());
        assert_says(&output, 1, "out of memory: the input needs more than the limit of 6 MiB");
    }
}

/// An ELF file of a terabyte, with a section that claims half of it.
fn sparse_elf(path: &Path, section_name: &str, section_count: u64) {
    let names = format!("\0{section_name}\0");
    let file = File::create(path).unwrap();
    let put = |at: u64, word: u64| file.write_all_at(&word.to_le_bytes(), at).unwrap();
    file.write_all_at(b"\x7fELF\x02\x01\x01", 0).unwrap();
    // An executable whose section headers begin at 1024, and whose section 1 has their names.
    put(16, 2);
    put(40, 1024);
    put(56, 64 << 16 | 1 << 48);
    // The size of section 0 is the count of sections.
    put(1024 + 32, section_count);
    for (index, name, kind, size) in [(1, 0, 3, names.len() as u64), (2, 1, 1, TERABYTE / 2)] {
        let header = 1024 + 64 * index;
        put(header, name | kind << 32);
        put(header + 24, 512);
        put(header + 32, size);
    }
    file.write_all_at(names.as_bytes(), 512).unwrap();
    file.set_len(TERABYTE).unwrap();
}

#[test]
fn a_program_whose_tables_claim_to_be_huge_is_refused() {
    let dir = tempfile::tempdir().unwrap();
    let (path, name) = (dir.path().join("app"), ust_abi::catalog::C_SECTION);
    sparse_elf(&path, name, 3);
    assert_says(&run("list-markers app", dir.path()), 1, "more than 256 MiB of markers");
    // With no limit from the user, the reader sets its own.
    sparse_elf(&path, name, 1 << 26);
    assert_says(&run_with("-c 0", "list-markers app", dir.path()), 1, "the limit of 2048 MiB");
}

/// Each span is within the one before, and has 2 ns to itself.
fn nest(depth: u64) -> TempDir {
    let mut script = Script::new();
    script.begin("t/deep", &[1], &[]);
    for id in 2..=depth {
        script.after(1).begin("t/deep", &[id, id - 1], &[]);
    }
    script.after(1);
    for id in (1..=depth).rev() {
        script.after(1).end("t/deep", id);
    }
    script.finish()
}

#[test]
fn every_analysis_says_when_too_many_spans_were_open() {
    let dir = nest(135_000);
    for command in [
        "stats",
        "slow -e t/deep",
        "diff .",
        "export --format folded -o -",
        "export --format perfetto -o -",
        "export --format parquet -o .dataset",
    ] {
        let output = run(&format!("{command} ."), dir.path());
        assert_says(&output, 0, "more than 131,072 spans were open at once");
    }
}

#[test]
fn a_filter_says_when_too_many_spans_were_open() {
    let mut script = Script::new();
    for id in 0..263_000 {
        script.begin("t/open", &[id], &[]);
    }
    let output = run("view --filter 'duration > 1s' .", script.finish().path());
    assert_says(&output, 0, "at most 262,144 open spans");
}

#[test]
fn a_deep_stack_is_cut_and_keeps_its_weight() {
    let mut sampled = Script::new();
    sampled.locations(&[&["f"]]).sample(&[0; 200_000]);
    let sampled = sampled.finish();
    for (dir, weight) in [(&nest(20_000), 40_000), (&sampled, 1)] {
        let output = run("export . --format folded -o -", dir.path());
        assert_says(&output, 0, "cut to their outermost 2,048 frames");
        let stacks = lines(&output).into_iter().map(|line| line.split_once(' ').unwrap());
        let depths = stacks.clone().map(|(stack, _)| stack.matches(';').count());
        assert_eq!(depths.max(), Some(2048));
        assert_eq!(stacks.map(|(_, it)| it.parse::<u64>().unwrap()).sum::<u64>(), weight);
    }
    for arguments in ["profile .", "export . --format perfetto -o -"] {
        assert_says(&run(arguments, sampled.path()), 0, "");
    }
}

#[test]
fn slow_refuses_ranked_spans_that_nest_too_deeply() {
    let dir = nest(20_000);
    assert_says(&run("slow -n 20000 -e t/deep .", dir.path()), 1, "too deeply");
}

#[test]
fn spans_that_are_each_others_parents_are_read() {
    let mut script = Script::new();
    for id in [1, 2, 1, 2] {
        script.after(US).begin("t/cycle", &[id, 3 - id], &[]).begin("t/own", &[9, 9], &[]);
    }
    script.after(US).end("t/own", 9).end("t/cycle", 1).end("t/cycle", 2);
    let dir = script.finish();
    let stats = json(&["stats"], &[dir.path()]);
    let cycle = named(&stats["spans"], "t/cycle");
    assert_eq!([&cycle["count"], &cycle["unfinished"]], [2, 2]);
    for command in ["slow", "export --format folded -o -", "export --format perfetto -o -"] {
        assert_says(&run(&format!("{command} ."), dir.path()), 0, "");
    }
}

#[test]
fn parquet_refuses_a_day_for_every_event() {
    let mut script = Script::new();
    for _ in 0..5000 {
        script.after(86_400_000 * MS).mark("t/daily", &[]);
    }
    let output = run("export . --format parquet -o .dataset", script.finish().path());
    assert_says(&output, 1, "more than 4096 days");
}

#[test]
fn parquet_refuses_a_marker_with_a_column_for_every_event() {
    let mut script = Script::new();
    for n in 0..1100 {
        script.mark("t/wide", &[(&format!("f{n}"), number(n))]);
    }
    let output = run("export . --format parquet -o .dataset", script.finish().path());
    assert_says(&output, 1, "more than 1024 different fields");
}
