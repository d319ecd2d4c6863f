//! Takes stock of a trace whose writer has stopped, or was killed.

use std::collections::HashMap;
use std::fs::{self, File};
use std::path::Path;

use super::stream::{Progress, Sealed};
use crate::error::{Doing, Error};
use crate::layout::{self, ChunkName};
use crate::packet::Source;

#[derive(Debug, Default)]
pub struct Stock {
    pub progress: HashMap<Source, Progress>,
    pub chunks: Vec<Sealed>,
    pub next_stream: u64,
}

/// Publishes the whole packets that were left in drafts.
pub fn salvage_drafts(dir: &Path) -> Result<(), Error> {
    for (name, draft) in ChunkName::list(dir, ".")? {
        let file = layout::private_file().open(&draft).doing("open", &draft)?;
        let whole = layout::heads(&file).last().map_or(0, |(place, _)| place.end);
        let visible = name.visible(dir);
        if whole > fs::metadata(&visible).map_or(0, |metadata| metadata.len()) {
            file.set_len(whole).doing("trim", &draft)?;
            fs::rename(&draft, &visible).doing("publish", &visible)?;
        } else {
            fs::remove_file(&draft).doing("remove", &draft)?;
        }
    }
    Ok(())
}

pub fn take_stock(dir: &Path) -> Result<Stock, Error> {
    let mut stock = Stock::default();
    for (name, path) in ChunkName::list(dir, "")? {
        let file = File::open(&path).doing("open", &path)?;
        let mut chunk = Sealed { last_ts: 0, path, bytes: 0, events: 0 };
        for (place, head) in layout::heads(&file) {
            let progress = stock.progress.entry(Source(head.source.get())).or_default();
            progress.position = progress.position.max(head.source_end.get());
            progress.discarded = progress.discarded.max(head.source_discarded.get());
            (chunk.last_ts, chunk.bytes) = (head.timestamp_end.get(), place.end);
            chunk.events += u64::from(head.event_count.get());
        }
        stock.chunks.push(chunk);
        stock.next_stream = name.stream.saturating_add(1);
    }
    Ok(stock)
}
