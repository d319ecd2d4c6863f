//! `ust-tracing`, in an axum server on tokio's threads.

use std::collections::HashMap;
use std::io::{BufRead, BufReader, Write};
use std::net::TcpStream;
use std::ops::Range;

use ust_tests::*;

const CLIENTS: usize = 8;

/// Asks for each item, over several connections at once.
fn load(address: &str, ids: Range<u64>) {
    let client = |ids: Vec<u64>| {
        let mut stream = BufReader::new(TcpStream::connect(address).unwrap());
        stream.get_ref().set_read_timeout(Some(DEADLINE)).unwrap();
        for id in ids {
            let request = format!("GET /items/{id} HTTP/1.1\r\nHost: test\r\n\r\n");
            stream.get_mut().write_all(request.as_bytes()).unwrap();
            let lines = (&mut stream).lines().map(Result::unwrap);
            assert_eq!(
                lines.skip_while(|line| !line.is_empty()).nth(1),
                Some((3 * id).to_string())
            );
        }
    };
    std::thread::scope(|scope| {
        for first in 0..CLIENTS {
            let ids = ids.clone().skip(first).step_by(CLIENTS).collect();
            scope.spawn(move || client(ids));
        }
    });
}

fn serve(sandbox: &Sandbox, before: &str) -> (Running, String) {
    let server = sandbox.program("examples/server");
    let mut server = sandbox.shell(&format!("exec {before} {}", server.display())).start();
    let address = server.line();
    (server, address)
}

#[test]
fn tower_https_callsites_are_turned_on_under_load_and_each_event_has_its_request() {
    const IDS: Range<u64> = 1000..3000;
    let sandbox = Sandbox::default();
    let (server, address) = serve(&sandbox, "");
    let pid = server.pid();
    load(&address, 0..100);
    let listed = sandbox.ustctl(&format!("list-markers {pid} --json")).json();
    let site = |stem| {
        let is_it = |site: &&Value| site["name"].as_str().unwrap().starts_with(stem);
        listed.as_array().unwrap().iter().find(is_it).unwrap_or_else(|| panic!("{listed:#}"))
    };
    let response = site("tower_http.trace.on_response/debug_");
    assert_eq!(
        response["name"],
        format!("tower_http.trace.on_response/debug_{}", response["line"])
    );
    assert!(response["file"].as_str().unwrap().ends_with("src/trace/on_response.rs"));
    assert_eq!((&response["level"], &response["enabled"]), (&json!("debug"), &json!(false)));
    assert_eq!(site("server/info_")["fields"], json!([{"name": "message", "type": "string"}]));

    let ctl = |words: &str| sandbox.ustctl(&words.replace("PID", &pid.to_string())).ok();
    ctl("start-trace PID -o t --buffer-size 16M");
    ctl("enable-marker PID 'tower_http::*/*' 'server/*'");
    load(&address, IDS);
    // A request's span closes a moment after its response has left.
    wait_until("the last spans to end", || {
        ctl("force-subbuf-switch PID");
        sandbox.trace("t").named("*/request").len() == 2 * IDS.count()
    });
    ctl("disable-marker PID '*'");
    load(&address, 0..100);
    ctl("stop-trace PID");

    let events = sandbox.trace("t").events();
    let begins = events.iter().filter(|event| event["span"] == "begin");
    let spans: HashMap<_, _> = begins.map(|event| (event["span_id"].as_str(), event)).collect();
    let parent = |event: &Value| spans[&event["parent_id"].as_str().map(str::to_owned).as_deref()];
    let mut counts = HashMap::<_, usize>::new();
    for event in events.iter().filter(|event| event["span"] != "end") {
        let (name, id) = (event["name"].as_str().unwrap(), &event["fields"]["id"]);
        *counts.entry(name).or_default() += 1;
        match name {
            "tower_http.trace.make_span/request" => {
                assert!(event["parent_id"].is_null(), "{event}")
            }
            "server/row" => assert_eq!(parent(event)["fields"], json!({"id": id})),
            "server/look_up" | "server/priced" => {
                assert_eq!(parent(event)["fields"]["uri"], format!("/items/{id}"))
            }
            _ => assert_eq!(parent(event)["name"], "tower_http.trace.make_span/request"),
        }
    }
    assert!(counts.len() >= 6 && counts.values().all(|&count| count == IDS.count()), "{counts:?}");
    let statuses = sandbox.trace("t").values(response["name"].as_str().unwrap(), "status");
    assert_eq!(statuses, vec![200; IDS.count()]);
    assert_eq!(
        sandbox.trace("t").babeltrace(),
        Babeltrace { events: events.len() as u64, dropped: 0 }
    );
    let log = server.stderr();
    assert!(log.lines().count() == 1 && log.contains("INFO server: listening"), "{log}");
}

#[test]
fn a_launched_program_is_recorded_and_filtered_from_each_callsites_first_hit() {
    let sandbox = Sandbox::default();
    let (recorder, address) = serve(
        &sandbox,
        "$USTCTL record -o t -e server/row -e 'server/info_*' --filter 'id < 20 && cached' --",
    );
    load(&address, 0..40);
    assert_eq!(recorder.end_with(Signal::SIGTERM).status, 128 + Signal::SIGTERM as i32);
    let mut ids = Vec::from_iter(
        sandbox.trace("t").values("server/row", "id").iter().map(|id| id.as_u64().unwrap()),
    );
    ids.sort_unstable();
    assert_eq!(ids, Vec::from_iter((0..20).step_by(2)));
    assert_eq!(sandbox.trace("t").values("server/info_*", "message"), ["listening"]);
}

#[test]
fn a_wrong_type_in_where_is_reported_once_the_field_has_one() {
    let sandbox = Sandbox::default();
    let (recorder, address) = serve(&sandbox, "$USTCTL record -o t --where 'cached == \"yes\"' --");
    load(&address, 0..2);
    recorder
        .end_with(Signal::SIGTERM)
        .says("always false: in \"server/row\", this field is not a string");
}

#[test]
fn a_callsite_that_was_never_evaluated_is_listed_without_types_and_can_be_filtered() {
    let sandbox = Sandbox::default();
    let (server, address) = serve(&sandbox, "");
    let ctl = |words: &str| sandbox.ustctl(&words.replace("PID", &server.pid().to_string()));
    let fields_of_row = || {
        let listed = ctl("list-markers PID --json").json();
        let rows = listed.as_array().unwrap().iter().filter(|site| site["name"] == "server/row");
        Vec::from_iter(rows.map(|site| site["fields"].clone()))
    };
    load(&address, 0..10);
    assert_eq!(
        fields_of_row(),
        [json!([{"name": "id", "type": null}, {"name": "cached", "type": null}])]
    );
    assert!(ctl("list-markers PID").ok().stdout.contains(" (id, cached) "));
    let misspelt = ctl("enable-marker PID server/row --filter 'cachd'");
    assert!(misspelt.status != 0 && misspelt.stderr.contains(r#"did you mean "cached""#));

    ctl("start-trace PID -o t").ok();
    ctl("enable-marker PID server/row --filter 'id < 20 && cached'").ok();
    load(&address, 0..40);
    ctl("stop-trace PID").ok();
    let mut ids = sandbox.trace("t").values("server/row", "id");
    ids.sort_by_key(Value::as_u64);
    assert_eq!(ids, Vec::from_iter((0..20).step_by(2)));
    assert_eq!(
        fields_of_row(),
        [json!([{"name": "id", "type": "u64"}, {"name": "cached", "type": "bool"}])]
    );
    assert_ne!(ctl(r#"enable-marker PID server/row --filter 'id == "x"'"#).status, 0);
}
