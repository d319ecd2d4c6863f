//! The daemon's messages: what decodes must encode to the same message.

#![no_main]

use ust_consumerd::daemon::protocol::{Reply, Request, receive, send};

libfuzzer_sys::fuzz_target!(|body: &[u8]| {
    _ = receive::<Request>(&mut &*body);
    let framed = [b"USTD\x01\0\0\0", &(body.len() as u32).to_le_bytes()[..], body].concat();
    _ = receive::<Reply>(&mut &framed[..]);
    if let Ok(request) = receive::<Request>(&mut &framed[..]) {
        let mut again = Vec::new();
        send(&mut again, &request).unwrap();
        assert_eq!(receive::<Request>(&mut &again[..]).unwrap(), request);
    }
});
