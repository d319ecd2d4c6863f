//! Rearranges the events of a block so that they compress well, and puts them back.
//!
//! An event is a *row*, which is its header and all its parts of fixed size up to the first string or
//! list, and the *rest*. The rows of one class and width make a *table*. A table is stored one byte
//! position at a time, each byte less the one above it. So a constant becomes zeros, and a counter
//! nearly does. The four low bytes of a row's time instead hold the time since the block's last event.
//!
//! ```text
//! u32 events   u32 tables   for each table: u32 rows, u16 width, u8 place of the time, u8 has rests
//! for each event: u8 table
//! for each table: its columns
//! for each event whose table has rests: u32 length
//! the rests
//! ```

use zerocopy::little_endian::{U16, U32};
use zerocopy::{FromBytes, Immutable, IntoBytes, KnownLayout, Unaligned};

use crate::packet::EXTENDED;

const MAX_TABLES: usize = 256;
const TIME_LEN: usize = 4;

#[derive(Clone, Copy, FromBytes, IntoBytes, Immutable, KnownLayout, Unaligned)]
#[repr(C)]
struct TableHead {
    rows: U32,
    width: U16,
    time_at: u8,
    has_rests: u8,
}

impl TableHead {
    fn is_time(self, column: usize) -> bool {
        column.wrapping_sub(self.time_at.into()) < TIME_LEN
    }
}

struct Table {
    class: usize,
    head: TableHead,
    rows: Vec<u8>,
}

#[derive(Default)]
pub struct Columns {
    tables: Vec<Table>,
    /// By the low bits of a class's id, the table that it has last had. It is only a hint.
    recent: Vec<u8>,
    /// The table of each event.
    order: Vec<u8>,
    rest_lens: Vec<U32>,
    rests: Vec<u8>,
    last_time: u32,
}

impl Columns {
    pub fn clear(&mut self) {
        self.tables.clear();
        self.recent.resize(MAX_TABLES, 0);
        self.order.clear();
        self.rest_lens.clear();
        self.rests.clear();
        self.last_time = 0;
    }

    /// Takes a whole event, of which the last `rest_len` bytes are the rest. Says whether there was room.
    #[inline]
    pub fn add(&mut self, class: usize, event: &[u8], rest_len: usize) -> bool {
        let (row, rest) = event.split_at(event.len() - rest_len);
        let is_its = |table: &Table| table.class == class && table.head.width == row.len() as u16;
        let hint = &mut self.recent[class % MAX_TABLES];
        if !self.tables.get(usize::from(*hint)).is_some_and(is_its) {
            let index = self.tables.iter().position(is_its).unwrap_or(self.tables.len());
            if index == MAX_TABLES {
                return false;
            }
            if index == self.tables.len() {
                let (width, time_at) = (row.len() as u16, if row[0] == EXTENDED { 5 } else { 1 });
                // A string or a list takes some bytes even if it is empty.
                let has_rests = u8::from(!rest.is_empty());
                let head = TableHead { rows: 0.into(), width: width.into(), time_at, has_rests };
                self.tables.push(Table { class, head, rows: Vec::new() });
            }
            *hint = index as u8;
        }
        self.order.push(*hint);
        let Table { head, rows, .. } = &mut self.tables[usize::from(*hint)];
        head.rows += 1;
        let time_at = rows.len() + usize::from(head.time_at);
        rows.extend_from_slice(row);
        if let Some(bytes) = rows[time_at..].first_chunk_mut::<TIME_LEN>() {
            let time = u32::from_le_bytes(*bytes);
            *bytes = time.wrapping_sub(std::mem::replace(&mut self.last_time, time)).to_le_bytes();
        }
        if head.has_rests != 0 {
            self.rest_lens.push((rest.len() as u32).into());
            self.rests.extend_from_slice(rest);
        }
        true
    }

    pub fn write(&self, out: &mut Vec<u8>) {
        out.clear();
        out.extend([self.order.len(), self.tables.len()].map(|it| U32::new(it as u32)).as_bytes());
        self.tables.iter().for_each(|table| out.extend(table.head.as_bytes()));
        out.extend(&self.order);
        for Table { head, rows, .. } in &self.tables {
            let width = usize::from(head.width.get());
            for column in 0..width {
                let (keeps, mut above) = (if head.is_time(column) { 0 } else { u8::MAX }, 0);
                out.extend(rows.chunks_exact(width).map(|row| {
                    row[column].wrapping_sub(std::mem::replace(&mut above, row[column]) & keeps)
                }));
            }
        }
        out.extend(self.rest_lens.as_bytes());
        out.extend(&self.rests);
    }
}

/// Gives `events` those of what [`Columns::write`] has made. `None` if it has not made that.
pub fn read(bytes: &[u8], events: &mut Vec<u8>) -> Option<()> {
    let ([count, tables], bytes) = <[U32; 2]>::ref_from_prefix(bytes).ok()?;
    let tables = Some(tables.get() as usize).filter(|&tables| tables <= MAX_TABLES)?;
    let (heads, mut bytes) = <[TableHead]>::ref_from_prefix_with_elems(bytes, tables).ok()?;
    let order = bytes.split_off(..count.get() as usize)?;
    let tables = heads.iter().map(|&head| read_table(head, &mut bytes));
    let tables = tables.collect::<Option<Vec<_>>>()?;
    let with_rests = heads.iter().filter(|it| it.has_rests != 0).map(|it| it.rows.get() as usize);
    let (rest_lens, mut rests) =
        <[U32]>::ref_from_prefix_with_elems(bytes, with_rests.sum()).ok()?;

    let mut unread = Vec::from_iter(heads.iter().zip(tables.iter().map(Vec::as_slice)));
    let (mut rest_lens, mut time) = (rest_lens.iter(), 0_u32);
    events.clear();
    for &table in order {
        let (head, rows) = unread.get_mut(usize::from(table))?;
        let time_at = events.len() + usize::from(head.time_at);
        events.extend_from_slice(rows.split_off(..head.width.get().into())?);
        let bytes = events.get_mut(time_at..)?.first_chunk_mut::<TIME_LEN>()?;
        time = time.wrapping_add(u32::from_le_bytes(*bytes));
        *bytes = time.to_le_bytes();
        if head.has_rests != 0 {
            events.extend_from_slice(rests.split_off(..rest_lens.next()?.get() as usize)?);
        }
    }
    Some(())
}

/// Takes a table's columns off `bytes`, and returns its rows.
fn read_table(head: TableHead, bytes: &mut &[u8]) -> Option<Vec<u8>> {
    let (count, width) = (head.rows.get() as usize, usize::from(head.width.get()));
    let columns = bytes.split_off(..count.checked_mul(width).filter(|&len| len > 0)?)?;
    let mut rows = vec![0; columns.len()];
    for (column, differences) in columns.chunks_exact(count).enumerate() {
        let (keeps, mut above) = (if head.is_time(column) { 0 } else { u8::MAX }, 0);
        for (row, difference) in rows.chunks_exact_mut(width).zip(differences) {
            row[column] = difference.wrapping_add(above);
            above = row[column] & keeps;
        }
    }
    Some(rows)
}
