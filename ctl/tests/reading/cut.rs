//! `export --format ctf`, and the archives that it writes.

use std::fs;
use std::io::Write;
use std::os::fd::OwnedFd;
use std::os::unix::net::UnixStream;
use std::path::Path;
use std::process::Command;

use tempfile::TempDir;

use crate::command::*;
use crate::script::*;

/// A request each millisecond. Every tenth fails.
fn requests(compressed: bool) -> TempDir {
    let mut script = Script::with(|header| header.compressed = compressed);
    script.names("app", "main").mark("t/all", EVERY_TYPE);
    for n in 1..=100 {
        script.on(40 + n as u32 % 3).at(n * MS).begin("t/request", &[n], &[("n", number(n))]);
        let status = number(if n % 10 == 0 { 500 } else { 200 });
        script.after(US).mark("t/reply", &[("status", status), ("token", Arg::Text(b"hunter2"))]);
        script.after(US).end("t/request", n);
    }
    script.dropped("t/reply", 7);
    script.finish()
}

fn cut(options: &[&str], from: &Path, to: &Path) {
    text(&[&["export", "--format", "ctf", "-o", to.to_str().unwrap()], options].concat(), &[from]);
}

fn babeltrace(dir: &Path) -> String {
    let mut command = with_deadline("babeltrace2");
    command.arg(dir);
    stdout(command)
}

#[test]
fn a_cut_holds_what_view_shows_for_us_and_for_babeltrace() {
    let choices: [(&[&str], usize); 4] = [
        (&[], 301),
        (&["--since", "10ms", "--until", "19.5ms"], 30),
        (&["--where", "status >= 500"], 30),
        (&["-e", "t/request"], 200),
    ];
    for compressed in [false, true] {
        let (trace, out) = (requests(compressed), tempfile::tempdir().unwrap());
        for (index, (options, events)) in choices.into_iter().enumerate() {
            let expected = json_lines(&[&["view"], options].concat(), &[trace.path()]);
            let part = out.path().join(index.to_string());
            cut(options, trace.path(), &part);
            assert_eq!(json_lines(&["view"], &[&part]), expected, "{options:?}");
            assert_eq!([expected.len(), babeltrace(&part).lines().count()], [events; 2]);
            let stats = json(&["stats"], &[&part]);
            assert_eq!(stats["incomplete"], serde_json::json!([]));
            assert_eq!(stats["dropped"], if options.contains(&"-e") { 0 } else { 7 });
        }
    }
}

#[test]
fn a_cut_says_when_it_lacks_the_span_around_its_requests() {
    let mut script = Script::new();
    script.begin("t/worker", &[1], &[]);
    for n in 2..10 {
        script.at(n * MS).begin("t/request", &[n, 1], &[]).after(US).end("t/request", n);
    }
    let trace = script.finish();
    for (options, is_lacking) in [(["--since", "7ms"], true), (["--until", "7ms"], false)] {
        let arguments = [&["export", "--format", "ctf", "-o", "-"], &options[..]].concat();
        let output = ustctl(&arguments, &[trace.path()]).output().unwrap();
        assert_eq!(stderr(&output).contains("lacks the span around 3 spans"), is_lacking);
    }
}

#[test]
fn an_archive_opens_as_it_is_and_with_tar() {
    let (trace, out) = (requests(true), tempfile::tempdir().unwrap());
    let archive = out.path().join("stall.tar.zst");
    cut(&["--redact", "token"], trace.path(), &archive);
    let expected = json_lines(&["view", "--redact", "token"], &[trace.path()]);
    assert_eq!(json_lines(&["view"], &[&archive]), expected);

    let mut tar = with_deadline("tar");
    tar.args(["--zstd", "-xf", "stall.tar.zst"]).current_dir(out.path());
    stdout(tar);
    let shown = babeltrace(&out.path().join("stall"));
    assert_eq!((shown.lines().count(), shown.contains("hunter2")), (301, false));
}

#[test]
fn a_reader_that_is_killed_leaves_no_unpacked_archive_behind() {
    let (trace, out, temporary) =
        (requests(false), TempDir::new().unwrap(), TempDir::new().unwrap());
    let archive = out.path().join("a.tar.zst");
    cut(&[], trace.path(), &archive);
    // The reader cannot finish, since its output is full already.
    let (_unread, mut full) = UnixStream::pair().unwrap();
    full.set_nonblocking(true).unwrap();
    while full.write(&[0; 4096]).is_ok() {}
    full.set_nonblocking(false).unwrap();
    let mut view = Command::new(env!("CARGO_BIN_EXE_ustctl"));
    view.arg("view").arg(&archive).env("TMPDIR", temporary.path()).stdout(OwnedFd::from(full));
    let mut reader = view.spawn().unwrap();
    let wait_until = |condition: &str| {
        let mut shell = with_deadline("sh");
        shell.args(["-c", &format!("until {condition}; do sleep 0.01; done")]);
        shell.current_dir(temporary.path()).status().unwrap().success()
    };
    let is_unpacked = wait_until("test -e ust-*/a/metadata");
    reader.kill().unwrap();
    reader.wait().unwrap();
    assert!(is_unpacked && wait_until("test ! -e ust-*"));
}

#[test]
fn a_bad_archive_or_output_is_refused_with_its_cause() {
    let (trace, out) = (requests(false), tempfile::tempdir().unwrap());
    let fails = |arguments: &[&str], dir: &Path, words: &str| {
        let output = ustctl(arguments, &[dir]).current_dir(out.path()).output().unwrap();
        assert!(!output.status.success() && stderr(&output).contains(words), "{output:?}");
    };
    let archive = out.path().join("a.tar.zst");
    cut(&[], trace.path(), &archive);
    fails(&["export", "--format", "ctf", "-o", "./a.tar.zst"], &archive, "is being read");
    let whole = fs::read(&archive).unwrap();
    for len in [whole.len() / 2, whole.len() - 2] {
        fs::write(&archive, &whole[..len]).unwrap();
        fails(&["view"], &archive, "cannot unpack");
    }
    fs::write(&archive, zstd::encode_all(&[7; 2000][..], 0).unwrap()).unwrap();
    fails(&["view"], &archive, "not a tar archive");

    let mut header = tar::Header::new_old();
    header.as_old_mut().name[..4].copy_from_slice(b"../x");
    header.set_size(0);
    header.set_cksum();
    fs::write(&archive, zstd::encode_all(&header.as_bytes()[..], 0).unwrap()).unwrap();
    fails(&["view"], &archive, "outside the archive's folder");

    let inside = trace.path().join("part");
    fs::create_dir(out.path().join("taken")).unwrap();
    fs::write(out.path().join("taken/notes"), "").unwrap();
    for (output, words) in [
        ("a.zip", "the only kind is .tar.zst"),
        (inside.to_str().unwrap(), "is in the trace"),
        ("taken", "taken"),
    ] {
        fails(&["export", "--format", "ctf", "-o", output], trace.path(), words);
    }
}
