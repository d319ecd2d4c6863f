//! Samples get the right names, or none, however the program was built and whatever befell it.

use std::fs;

use ust_tests::*;

use crate::stage::{Stage, count, function, hottest};

const LADDER: [&str; 3] = ["hot", "warm", "cool"];

#[track_caller]
fn assert_is_ladder(profile: &Value) {
    assert_eq!(hottest(profile, 3), LADDER, "{profile}");
    assert!(count(&profile["unresolved"]) * 100 < count(&profile["samples"]), "{profile}");
    for (callee, caller) in [("hot", "descend"), ("ladder", "main")] {
        assert_eq!(function(profile, callee)["callers"][0]["name"], caller, "{profile}");
    }
    assert!(
        count(&function(profile, "main")["total"]) >= count(&function(profile, "descend")["total"])
    );
}

#[track_caller]
fn assert_is_nameless(profile: &Value) {
    assert!(hottest(profile, 1)[0].starts_with('['), "{profile}");
    assert!(count(&profile["unresolved"]) * 2 > count(&profile["samples"]), "{profile}");
    assert!(!profile.to_string().contains("impostor"), "{profile}");
}

fn launch_and_attach_agree(flags: &str) {
    let stage = Stage::new();
    stage.compile("ladder.c", "app", flags);
    assert_is_ladder(&stage.launch("./app 5"));
    assert_is_ladder(&stage.attach(stage.start("exec ./app 5")));
}

#[test]
fn launch_and_attach_agree_on_a_position_independent_program() {
    launch_and_attach_agree("-fPIE -pie");
}

#[test]
fn launch_and_attach_agree_on_a_fixed_program_with_two_code_segments_and_no_build_id() {
    launch_and_attach_agree("-no-pie -Wl,--section-start=far_text=0x9000000,--build-id=none");
}

#[test]
#[cfg(target_arch = "x86_64")]
fn launch_and_attach_agree_on_a_32_bit_program() {
    launch_and_attach_agree("-m32");
}

#[test]
fn a_library_loaded_after_the_attach_has_names_that_outlive_it() {
    let stage = Stage::new();
    stage.compile("ladder.c", "app", "-DHOT=impostor");
    stage.compile("ladder.c", "plugin.so", "-DPLUGIN -shared -fPIC -Wl,--build-id=0xc0ffee42");
    let profile = stage.attach(stage.start("exec ./app 5 ./plugin.so"));
    assert_is_ladder(&profile);
    assert_eq!(function(&profile, "hot")["image"], "plugin.so");
    let mapped =
        stage.journal().mappings.clone().into_iter().find(|it| it.path.ends_with("/plugin.so"));
    assert_eq!(mapped.unwrap().build_id.as_deref(), Some("c0ffee42"));

    ["app", "plugin.so"].iter().for_each(|file| fs::remove_file(stage.join(file)).unwrap());
    assert_eq!(stage.profile(), profile);
}

#[test]
fn frame_pointers_lead_on_past_the_copy_of_the_stack() {
    let stage = Stage::new();
    stage.compile("ladder.c", "app", "-fno-omit-frame-pointer");
    assert_is_ladder(&stage.launch("env DEPTH=60 ./app 5"));
}

#[test]
fn a_separate_debug_file_gives_lines_and_inlined_frames_only_to_its_own_build() {
    for build_id in ["-Wl,--build-id", "-Wl,--build-id=none"] {
        let stage = Stage::new();
        stage.compile("ladder.c", "app", build_id);
        stage.compile("ladder.c", "other", &format!("{build_id} -DHOT=impostor"));
        stage.shell("objcopy --only-keep-debug --compress-debug-sections app app.debug").run().ok();
        stage.shell("objcopy --strip-all --add-gnu-debuglink=app.debug app").run().ok();

        let profile = stage.launch("./app 5");
        assert_is_ladder(&profile);
        let (hot, spin) = (function(&profile, "hot"), function(&profile, "spin"));
        assert_eq!(spin["inlined"], true);
        let source = fs::read_to_string(hot["file"].as_str().unwrap()).unwrap();
        assert!(
            source.lines().nth(count(&hot["line"]) as usize - 1).unwrap().contains("HOT(void)")
        );

        stage.shell("objcopy --only-keep-debug other app.debug").run().ok();
        assert_is_nameless(&stage.launch("./app 5"));
    }
}

#[test]
fn a_program_that_was_replaced_before_the_attach_keeps_its_own_names() {
    let stage = Stage::unprivileged();
    stage.compile("ladder.c", "app", "");
    stage.compile("ladder.c", "other", "-DHOT=impostor");
    let app = stage.start("exec ./app 5");
    fs::rename(stage.join("other"), stage.join("app")).unwrap();
    assert_is_ladder(&stage.attach(app));
}

#[test]
fn a_replaced_library_that_is_out_of_reach_gets_no_names_from_its_successor() {
    let stage = Stage::unprivileged();
    stage.compile("ladder.c", "app", "");
    stage.compile("ladder.c", "plugin.so", "-DPLUGIN -shared -fPIC");
    stage.compile("ladder.c", "other.so", "-DPLUGIN -shared -fPIC -DHOT=impostor");
    let app = stage.start("exec env LD_PRELOAD=./plugin.so ./app 5 ./plugin.so");
    fs::rename(stage.join("other.so"), stage.join("plugin.so")).unwrap();
    assert_is_nameless(&stage.attach(app));
}

#[test]
fn a_path_means_what_it_does_in_the_programs_mount_namespace() {
    let stage = Stage::new();
    stage.compile("ladder.c", "app", "");
    stage.compile("ladder.c", "real.so", "-DPLUGIN -shared -fPIC");
    stage.compile("ladder.c", "plugin.so", "-DPLUGIN -shared -fPIC -DHOT=impostor");
    let script = "mount --bind real.so plugin.so && exec ./app 5 ./plugin.so";
    let contained = format!("exec unshare --map-root-user --mount sh -c '{script}'");
    assert_is_ladder(&stage.attach(stage.start(&contained)));
}
