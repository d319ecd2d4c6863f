//! A trace's spans as OTLP, to a backend or to a file.

use std::convert::Infallible;
use std::io::{self, Write};
use std::path::Path;

use anyhow::{Result, bail};
use ust_analysis::{Catalog, ProcessKey, Scan, Thread};
use ust_ctf::journal::Header;

use crate::otlp::{Batch, Client, Converter, Names, Resource, Tally, Url};
use crate::read::input::{Input, note};
use crate::words::Misuse;

/// `None` if `output` is a file.
pub fn client(output: Option<&Path>) -> Result<Option<Client>> {
    let Some(output) = output.map(Path::to_string_lossy) else {
        return Client::new(None).map(Some);
    };
    let is_port = |rest: &str| rest.split('/').next().is_some_and(|it| it.parse::<u16>().is_ok());
    let has_port =
        output.split_once(':').is_some_and(|(host, rest)| !host.contains('/') && is_port(rest));
    if !has_port && !output.contains("://") {
        return Ok(None);
    }
    let url = Url::parse(&output).map_err(|why| Misuse(format!("-o is no URL for OTLP: {why}")))?;
    Client::new(Some(url)).map(Some)
}

impl Names for Catalog {
    fn header(&self, process: ProcessKey) -> &Header {
        self.header(process)
    }

    fn process(&self, process: ProcessKey) -> Option<&str> {
        self.process_name(process)
    }

    fn thread(&self, thread: Thread) -> Option<&str> {
        self.thread_name(thread)
    }
}

/// Returns what to say of the events that are in no batch.
fn convert<E>(
    scan: &mut Scan,
    resource: Resource,
    mut take: impl FnMut(Batch) -> Result<(), E>,
) -> Result<Vec<String>, E> {
    let (catalog, mut converter) = (scan.catalog(), Converter::new(resource));
    scan.track(|event, tracked, is_selected| {
        if is_selected && catalog.meaning(event).1.is_from_program() {
            converter.add(catalog.thread(event), event, tracked, &*catalog);
        }
        std::iter::from_fn(|| converter.take_batch()).try_for_each(&mut take)
    })?;
    converter.finish(&*catalog);
    std::iter::from_fn(|| converter.take_batch()).try_for_each(take)?;
    Ok(converter.omissions())
}

/// The batches, one after another, read as a single request.
pub fn write(scan: &mut Scan, resource: Resource, out: &mut dyn Write) -> io::Result<Vec<String>> {
    convert(scan, resource, |batch| out.write_all(&batch.bytes))
}

/// Fails unless every span has been delivered.
pub fn send(input: &mut Input, client: Client) -> Result<()> {
    let (resource, mut tally, mut has_given_up) =
        (Resource::from_environment()?, Tally::default(), false);
    let Ok(omissions) = input.with_progress(|scan| {
        convert::<Infallible>(scan, resource, |batch| {
            tally.spans += batch.spans;
            if !has_given_up {
                let answer = client.send(&batch);
                has_given_up = answer.is_hopeless;
                tally.add(answer);
            }
            Ok(())
        })
    });
    omissions.into_iter().for_each(note);
    let summary = tally.summary(&client.url);
    if tally.delivered < tally.spans {
        bail!(summary);
    }
    note(summary);
    Ok(())
}
