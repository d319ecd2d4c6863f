//! Turns `UST_TESTS_WITHOUT=root,cgroup` into `cfg(without = "root")` and so on, under which the
//! tests that need those things are reported as ignored. Otherwise they run, and fail without them.

const NEEDS: [&str; 3] = ["root", "cgroup", "cores"];

fn main() {
    println!("cargo::rerun-if-env-changed=UST_TESTS_WITHOUT");
    let lacking = std::env::var("UST_TESTS_WITHOUT").unwrap_or_default();
    for need in NEEDS {
        println!("cargo::rustc-check-cfg=cfg(without, values({need:?}))");
    }
    for need in lacking.split([',', ' ']).filter(|need| !need.is_empty()) {
        assert!(NEEDS.contains(&need), "UST_TESTS_WITHOUT takes {NEEDS:?}, and not {need:?}");
        println!("cargo::rustc-cfg=without={need:?}");
    }
}
