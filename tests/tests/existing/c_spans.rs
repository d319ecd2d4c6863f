//! C's spans with their own begin and end.

use ust_tests::*;

use crate::compile::{compile, record_app};

#[test]
fn coroutines_that_share_a_thread_keep_their_own_children() {
    let sandbox = Sandbox::default();
    for build in ["g++ -O2", "clang++"] {
        compile(&sandbox, &format!("{build} -std=c++20 $C/coroutines.cc -o app $SHARED"));
        let events = record_app(&sandbox, "");
        let begin_of = |id: &Value| events.iter().find(|it| !id.is_null() && it["span_id"] == *id);
        let told = |event: &Value| {
            format!("{} {}", event["name"].as_str().unwrap(), event["fields"]["id"])
        };
        let with_parent = |event: &Value| match begin_of(&event["parent_id"]) {
            Some(parent) => format!("{} in {}", told(event), told(parent)),
            None => told(event),
        };
        let begins = events.iter().filter(|it| it["span"] == "begin");
        let expected = [
            "co/request 1",
            "co/step 1 in co/request 1",
            "co/request 2",
            "co/step 2 in co/request 2",
            "co/request 3",
            "co/step 3 in co/request 3",
            "io/write 4",
            "co/around 5",
            "co/first 6 in co/around 5",
            "co/second 7 in co/first 6",
            "co/within 8 in co/second 7",
            "co/after 9 in co/around 5",
        ];
        assert_eq!(Vec::from_iter(begins.map(with_parent)), expected);

        let second = sandbox.ustctl("view t --json --where 'id == 2'").ok().json_lines();
        let names = Vec::from_iter(second.iter().map(|it| it["name"].as_str().unwrap()));
        assert_eq!(names, ["co/request", "co/step", "co/resumed", "co/step", "co/request"]);
        let outside = sandbox.ustctl("view t --json --where 'id == 0'").ok().json_lines();
        assert_eq!(outside.len(), 2);
        let ends = Vec::from_iter(
            events.iter().filter(|it| it["name"] == "io/write" && it["span"] == "end"),
        );
        assert_eq!((ends.len(), &ends[0]["outcome"]), (1, &json!("error")));
        assert_ne!(ends[0]["tid"], events[0]["tid"]);

        let steps = record_app(&sandbox, "-e co/step");
        assert!(steps.len() == 6 && steps.iter().all(|it| it["parent_id"].is_null()), "{steps:?}");
    }
}
