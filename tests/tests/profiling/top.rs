//! `ustctl top`, on a pipe and on a terminal.

use ust_tests::*;

use crate::stage::Stage;

#[track_caller]
fn read_until(top: &mut Running, words: &[&str]) {
    wait_until(&format!("a line with {words:?}"), || {
        let line = top.line();
        assert!(!line.contains('\x1b'), "{line:?}");
        words.iter().all(|word| line.contains(word))
    });
}

#[test]
fn a_pipe_gets_plain_tables_of_functions_and_spans() {
    let stage = Stage::new();
    stage.compile("ladder.c", "app", "");
    let counting = stage.program("examples/self_counting");
    let shown = stage.ustctl(&format!("top -- sh -c './app 2; {counting:?}; exit 3'"));
    assert_eq!(shown.status, 3, "{shown:#?}");
    let has =
        |words: &[&str]| shown.stdout.lines().any(|line| words.iter().all(|it| line.contains(it)));
    assert!(has(&["samples of cpu-clock/"]) || has(&["samples of cycles/"]), "{shown:#?}");
    assert!(has(&["hot <- descend"]) && has(&["count/round", "/s", "s  "]), "{shown:#?}");
}

#[test]
fn watching_all_finds_a_process_that_starts_later() {
    let stage = Stage::unprivileged();
    stage.compile("ladder.c", "app", "-DHOT=latecomer");
    // In a PID namespace, "all" is only what this test starts.
    let alone = "unshare --map-root-user --pid --fork --kill-child --mount-proc";
    let script = "$USTCTL top -a & read go; ./app 100000 </dev/null";
    let mut top = stage.shell(&format!("exec {alone} sh -c '{script}'")).start();
    read_until(&mut top, &["samples"]);
    top.send("go");
    read_until(&mut top, &["latecomer <- descend"]);
}

/// A terminal of 80 by 24, on a tmux server of the test's own.
struct Tmux<'a>(&'a Stage);

impl Tmux<'_> {
    #[track_caller]
    fn run(&self, arguments: &str) -> String {
        self.0.shell(&format!("tmux -S tmux -f /dev/null {arguments}")).run().ok().stdout
    }

    #[track_caller]
    fn wait_to_show(&self, text: &str) {
        wait_until(text, || self.run("capture-pane -p").contains(text));
    }

    fn is_restored(&self) -> bool {
        let modes = self
            .0
            .shell(&format!("stty -a -F {}", self.run("display -p '#{pane_tty}'")))
            .run()
            .ok();
        self.run("display -p '#{alternate_on}#{cursor_flag}'") == "01\n"
            && modes.stdout.contains(" icanon")
    }
}

impl Drop for Tmux<'_> {
    fn drop(&mut self) {
        self.0.shell("tmux -S tmux kill-server").run();
    }
}

#[test]
fn the_terminal_is_restored_however_top_ends() {
    let stage = Stage::new();
    stage.compile("ladder.c", "app", "");
    let app = stage.shell("exec ./app 100000 </dev/null").start();
    // No shell is left on the terminal that could put it right in our place.
    let script =
        format!("sh -c 'echo $$ > pid; exec $USTCTL top -p {}'; exec sleep 600", app.pid());
    std::fs::write(stage.join("script"), script).unwrap();
    let tmux = Tmux(&stage);
    tmux.run("new-session -d -x 80 -y 24 sleep 600");
    for ending in [None, Some(Signal::SIGTERM), Some(Signal::SIGKILL)] {
        tmux.run("new-window sh script");
        tmux.wait_to_show("callers of hot");
        assert!(!tmux.is_restored());
        let pid = std::fs::read_to_string(stage.join("pid")).unwrap().trim().parse().unwrap();
        match ending {
            None => drop(tmux.run("send-keys q")),
            Some(ending) => signal(pid, ending),
        }
        wait_until("the terminal to be restored", || !is_alive(pid) && tmux.is_restored());
    }
}
