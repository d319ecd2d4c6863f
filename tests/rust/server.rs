//! Answers each line of its input. `work` runs each `worker.rs` that it is built with, and `fork`
//! does that in a child. `tests/c/server.c` does the same.

// The libraries are linked in the order in which they are named.
#[cfg(all(new, new_first))]
extern crate new;
#[cfg(old)]
extern crate old;

unsafe extern "C" {
    fn fork() -> i32;
    fn wait(status: *mut i32) -> i32;
}

fn work() {
    #[cfg(old)]
    old::work("old");
    #[cfg(new)]
    new::work("new");
}

fn work_in_child() {
    let mut status = -1;
    // SAFETY: the process has one thread, and `status` is valid.
    unsafe {
        if fork() == 0 {
            work();
            std::process::exit(0);
        }
        wait(&mut status);
    }
    assert_eq!(status, 0);
}

fn main() {
    for line in std::io::stdin().lines() {
        match line.unwrap().as_str() {
            "work" => work(),
            "fork" => work_in_child(),
            _ => {}
        }
        println!("done");
    }
}
