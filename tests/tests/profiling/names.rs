//! Names that are not in a symbol table: of stripped, Go and generated code, and of threads.

use ust_tests::*;

use crate::stage::{Stage, count, function, hottest};

#[test]
fn minidebuginfo_names_a_stripped_program() {
    let stage = Stage::new();
    stage.compile("ladder.c", "app", "");
    let line = "objcopy --only-keep-debug app mini && strip --strip-debug mini && xz mini && \
        objcopy --strip-all --add-section .gnu_debugdata=mini.xz app";
    stage.shell(line).run().ok();
    assert_eq!(hottest(&stage.launch("./app 5"), 3), ["hot", "warm", "cool"]);
}

#[test]
fn stripped_code_is_shown_by_the_range_of_each_function() {
    let stage = Stage::new();
    stage.compile("ladder.c", "app", "");
    let symbols = stage.shell("nm -S app && strip app").run().ok().stdout;
    let range = |name| {
        let line = symbols.lines().find(|line| line.ends_with(&format!(" t {name}"))).unwrap();
        let mut numbers = line.split(' ').map(|it| u64::from_str_radix(it, 16).unwrap());
        let (start, len) = (numbers.next().unwrap(), numbers.next().unwrap());
        format!("[app+{start:#x}..{:#x}]", start + len)
    };
    assert_eq!(hottest(&stage.launch("./app 5"), 3), ["hot", "warm", "cool"].map(range));
}

#[test]
fn gos_own_table_names_a_stripped_program() {
    let stage = Stage::new();
    let source = "package main\nimport \"syscall\"\nvar sink int\n\
        //go:noinline\nfunc spin() { for n := 0; n < 1e6; n++ { sink += n } }\n\
        func main() { var used syscall.Rusage\n\
        for used.Utime.Nano() < 3e8 { spin(); syscall.Getrusage(0, &used) } }";
    std::fs::write(stage.join("main.go"), source).unwrap();
    stage.shell("CGO_ENABLED=0 go build -ldflags='-s -w' -o app main.go").run().ok();
    assert_eq!(hottest(&stage.launch("./app"), 1), ["main.spin"]);
}

#[test]
fn a_perf_map_names_generated_code() {
    let stage = Stage::new();
    stage.compile("jit.c", "app", "");
    let map = stage.ustctl("record -o t --sample cpu-clock -- ./app").ok().stdout;
    std::fs::remove_file(map.trim()).unwrap();
    let profile = stage.profile();
    let generated = function(&profile, "JS:*count app.js:1");
    assert!(count(&generated["self"]) * 2 > count(&profile["samples"]), "{profile}");
}

#[test]
fn threads_that_are_brief_or_renamed_have_their_names() {
    let stage = Stage::new();
    stage.compile("threads.c", "app", "-pthread");
    stage.ustctl("record -o t --malloc -e ust/malloc --filter 'size == 1001' -- ./app").ok();
    let lines = stage.ustctl("view --tree t").ok().stdout;
    let named = |name| lines.lines().filter(|line| line.contains(name)).count();
    assert_eq!([named("brief)"), named("renamed)")], [20, 1], "{lines}");
}
