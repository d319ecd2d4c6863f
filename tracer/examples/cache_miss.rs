//! A server on which one request in 1,000 misses the cache. `ustctl slow` finds those, and why.
//!
//! ```sh
//! ustctl record --sched -- target/release/examples/cache_miss [MILLISECONDS_PER_MISS]
//! ustctl slow
//! ```

use std::collections::HashMap;
use std::error::Error;
use std::io::{self, BufRead, BufReader, Write};
use std::os::unix::net::UnixStream;
use std::thread;
use std::time::Duration;

use ust::{trace_mark, trace_span};

const WORKERS: u64 = 2;
const REQUESTS_EACH: u64 = 2000;
const POPULAR_KEYS: u64 = 100;

fn main() -> Result<(), Box<dyn Error>> {
    let milliseconds = std::env::args().nth(1).map_or(Ok(20), |text| text.parse())?;
    let fetch_time = Duration::from_millis(milliseconds);
    let mut threads = Vec::new();
    for n in 0..WORKERS {
        let (near, far) = UnixStream::pair()?;
        let worker = thread::Builder::new().name(format!("worker-{n}"));
        threads.push(worker.spawn(move || serve(&far, fetch_time))?);
        let client = thread::Builder::new().name(format!("client-{n}"));
        threads.push(client.spawn(move || ask(&near, n * REQUESTS_EACH))?);
    }
    for thread in threads {
        thread.join().map_err(|_| "a thread panicked")??;
    }
    Ok(())
}

/// Asks for popular keys, but for each thousandth request.
fn ask(mut server: &UnixStream, first_id: u64) -> io::Result<()> {
    let mut replies = BufReader::new(server).lines();
    for id in first_id..first_id + REQUESTS_EACH {
        let key = if id % 1000 == 500 { id } else { id % POPULAR_KEYS };
        server.write_all(format!("{id} {key}\n").as_bytes())?;
        replies.next().ok_or(io::ErrorKind::UnexpectedEof)??;
    }
    Ok(())
}

fn serve(mut client: &UnixStream, fetch_time: Duration) -> io::Result<()> {
    let mut cache: HashMap<_, _> = (0..POPULAR_KEYS).map(|key| (key, key * key)).collect();
    for line in BufReader::new(client).lines() {
        let numbers: Vec<u64> = line?.split(' ').flat_map(str::parse).collect();
        let [id, key] = numbers[..] else { return Err(io::ErrorKind::InvalidData.into()) };

        let _request = trace_span!(http, request, id);
        trace_mark!(cache, lookup, hit = cache.contains_key(&key));
        let row = *cache.entry(key).or_insert_with(|| fetch(key, fetch_time));
        let page = render(row);
        let _reply = trace_span!(http, reply, bytes = page.len());
        client.write_all(page.as_bytes())?;
    }
    Ok(())
}

fn fetch(key: u64, time: Duration) -> u64 {
    let _fetch = trace_span!(db, fetch, key);
    thread::sleep(time);
    key * key
}

fn render(row: u64) -> String {
    let _render = trace_span!(http, render);
    let cells: String = (0..200).map(|column| format!("<td>{:08}", row + column)).collect();
    cells + "\n"
}
