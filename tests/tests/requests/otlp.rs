//! OTLP, decoded by OpenTelemetry's own protos, and sent to a backend of our own on loopback.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::TcpListener;
use std::sync::{Arc, Mutex};

use ust_tests::{Run, Sandbox, Value, json};

use crate::{PLANTS, python, record_chain};

/// Prints each span of a file as a list: trace id, id, parent, name, times, status, attributes,
/// the names of its events, and its process's attributes.
const DECODE: &str = r#"
import json, sys
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest
def plain(attributes): return {it.key: getattr(it.value, it.value.WhichOneof("value")) for it in attributes}
request = ExportTraceServiceRequest.FromString(open(sys.argv[1], "rb").read())
print(json.dumps(sorted(
    [span.trace_id.hex(), span.span_id.hex(), span.parent_span_id.hex(), span.name,
     [span.start_time_unix_nano, span.end_time_unix_nano], [span.status.code, span.status.message],
     plain(span.attributes), [event.name for event in span.events], plain(process.resource.attributes)]
    for process in request.resource_spans for scope in process.scope_spans for span in scope.spans)))"#;

fn decode(sandbox: &Sandbox, file: &str) -> Vec<Value> {
    python(sandbox, DECODE, &[file]).as_array().unwrap().clone()
}

/// The head and the body of each request that it has accepted, and how many it has had in all.
type Received = (Vec<(String, Vec<u8>)>, usize);

struct Backend {
    url: String,
    received: Arc<Mutex<Received>>,
}

impl Backend {
    /// It gives these answers, each a status line with any headers and a body, and then accepts all.
    fn start(answers: &[(&'static str, &'static [u8])]) -> Self {
        let answers = answers.to_vec();
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let backend = Self {
            url: format!("http://{}", listener.local_addr().unwrap()),
            received: Arc::default(),
        };
        let received = Arc::clone(&backend.received);
        std::thread::spawn(move || {
            for mut stream in listener.incoming().map(|stream| BufReader::new(stream.unwrap())) {
                let mut head = String::new();
                while stream.read_line(&mut head).unwrap() > 2 {}
                let length =
                    head.lines().find_map(|it| it.strip_prefix("content-length: ")).unwrap();
                let mut body = vec![0; length.parse().unwrap()];
                stream.read_exact(&mut body).unwrap();
                let mut received = received.lock().unwrap();
                let (status, answer) = *answers.get(received.1).unwrap_or(&("200 OK", b""));
                received.0.extend(status.starts_with('2').then_some((head, body)));
                received.1 += 1;
                let head = format!(
                    "HTTP/1.1 {status}\r\nconnection: close\r\ncontent-length: {}\r\n\r\n",
                    answer.len()
                );
                stream.get_mut().write_all(&[head.as_bytes(), answer].concat()).unwrap();
            }
        });
        backend
    }

    fn spans(&self, sandbox: &Sandbox) -> Vec<Value> {
        let bodies =
            Vec::from_iter(self.received.lock().unwrap().0.iter().flat_map(|it| it.1.clone()));
        std::fs::write(sandbox.join("received"), bodies).unwrap();
        decode(sandbox, "received")
    }
}

#[test]
fn the_official_protos_decode_an_export_to_the_same_trees() {
    let sandbox = Sandbox::default();
    record_chain(&sandbox, "");
    sandbox
        .ustctl("export all --format otlp -o spans")
        .ok()
        .says("no place for 1 event outside any span");
    let (spans, events) = (decode(&sandbox, "spans"), sandbox.trace("all").events());

    let hex = |id: &Value| {
        id.as_str().map_or(String::new(), |id| format!("{:016x}", id.parse::<u64>().unwrap()))
    };
    let mut expected =
        Vec::from_iter(events.iter().filter(|event| event["span"] == "begin").map(|begin| {
            let end = events
                .iter()
                .find(|it| it["span"] == "end" && it["span_id"] == begin["span_id"])
                .unwrap();
            let parent = begin["fields"]["traceparent"]
                .as_str()
                .map_or(hex(&begin["parent_id"]), |it| it[36..52].to_owned());
            json!([
                begin["trace_id"],
                hex(&begin["span_id"]),
                parent,
                begin["name"],
                [begin["wall_ns"], end["wall_ns"]]
            ])
        }));
    expected.sort_by_key(Value::to_string);
    assert_eq!(Vec::from_iter(spans.iter().map(|it| json!(it.as_array().unwrap()[..5]))), expected);
    assert_eq!(spans.len(), 300 * 5);

    let of_request =
        |name: &str| spans.iter().find(|it| it[3] == name && it[6]["id"] == 7).unwrap();
    let (front, back, query) =
        (of_request("front/request"), of_request("back/request"), of_request("db/query"));
    assert_eq!((&front[5], &front[6]["status"]), (&json!([2, "the back has failed"]), &json!(503)));
    assert_eq!((&back[5], &back[2]), (&json!([0, ""]), &of_request("middle/request")[1]));
    assert_eq!((&query[7], &query[8]["service.name"]), (&json!(["db/rows"]), &json!("subject")));
}

#[test]
fn a_recording_sends_what_it_keeps_where_the_variables_say() {
    let (sandbox, backend) = (Sandbox::default(), Backend::start(&[]));
    let record = format!(
        "record -o t --mode block --where 'status >= 500' --otlp -- $SUBJECT front 300 {PLANTS}"
    );
    sandbox
        .ustctl_command(&record)
        .env("OTEL_EXPORTER_OTLP_ENDPOINT", format!("{}/base/", backend.url))
        .env("OTEL_EXPORTER_OTLP_HEADERS", "authorization=Bearer%20a=b, x-team = ours")
        .env("OTEL_RESOURCE_ATTRIBUTES", "service.name=lost,zone=a%2Cb")
        .env("OTEL_SERVICE_NAME", "shop")
        .run()
        .ok()
        .says("sent 15 spans");
    let head = backend.received.lock().unwrap().0[0].0.clone();
    for line in [
        "POST /base/v1/traces ",
        "authorization: Bearer a=b\r",
        "x-team: ours\r",
        "application/x-protobuf",
    ] {
        assert!(head.contains(line), "{head}");
    }
    let sent = backend.spans(&sandbox);
    assert_eq!((&sent[0][8]["service.name"], &sent[0][8]["zone"]), (&json!("shop"), &json!("a,b")));
    sandbox.ustctl("export t --format otlp -o stored").ok();
    let without_process = |spans: Vec<Value>| {
        Vec::from_iter(spans.iter().map(|it| json!(it.as_array().unwrap()[..8])))
    };
    assert_eq!(without_process(sent), without_process(decode(&sandbox, "stored")));
}

#[test]
fn only_what_the_specification_names_is_retried_and_what_is_rejected_is_counted() {
    let sandbox = Sandbox::default();
    record_chain(&sandbox, "");
    let export = |backend: &Backend| {
        let mut command =
            sandbox.ustctl_command(&format!("export all --format otlp -o {}", backend.url));
        let ran = command.env("OTEL_EXPORTER_OTLP_TIMEOUT", "100000").run();
        (ran, backend.received.lock().unwrap().1)
    };
    let busy = Backend::start(&[
        ("503 Busy\r\nretry-after: 1", b""),
        ("429 Slow down", b""),
        ("502 Bad", b""),
    ]);
    let (ran, requests) = export(&busy);
    ran.ok().says("sent 1,500 spans");
    assert_eq!((busy.spans(&sandbox).len(), requests), (1500, 6));

    // `partial_success { rejected_spans: 5, error_message: "old" }`, and then `message: "bad"`.
    let (ran, requests) = export(&Backend::start(&[
        ("200 OK", b"\x0a\x07\x08\x05\x12\x03old"),
        ("400 Bad", b"\x12\x03bad"),
    ]));
    ran.fails(1, "517 of 1,500 spans were not delivered").says("400 Bad Request: \"bad\"");
    assert_eq!(requests, 3);
    for answers in [&[("401 No", &b""[..])], &[("307 There\r\nlocation: /other", &b""[..])]] {
        let (ran, requests) = export(&Backend::start(answers));
        ran.fails(1, "1,500 of 1,500 spans were not delivered");
        assert_eq!(requests, 1);
    }
    for url in ["localhost:4318", "grpc://localhost", "http://", "http://localhost:99999"] {
        sandbox.ustctl(&format!("export all --format otlp -o {url}")).fails(2, "no URL for OTLP");
    }
}

#[test]
fn a_backend_that_never_answers_holds_up_neither_the_program_nor_the_trace() {
    let (sandbox, silent) = (Sandbox::default(), TcpListener::bind("127.0.0.1:0").unwrap());
    let url = format!("http://{}", silent.local_addr().unwrap());
    // In block mode, with small rings, the program could not finish if the recorder waited.
    let record =
        format!("record -o t --mode block --buffer-size 64k --otlp {url} -- $SUBJECT front 5000");
    let ran = sandbox.ustctl_command(&record).env("OTEL_EXPORTER_OTLP_TIMEOUT", "3000").run();
    ran.ok().says("25,000 of 25,000 spans were not delivered");
    assert_eq!(
        (sandbox.trace("t").count("events"), sandbox.trace("t").count("dropped")),
        (75_001, 0)
    );
}
