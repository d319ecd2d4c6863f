//! Writes a column of text that has only a few different values, as most have.
//!
//! The `parquet` crate would count references to each row's text, hash it and compare it twice, which
//! takes longer than all the numbers of a row. Here each row has its index in the dictionary already.

use std::sync::Arc;

use bytes::Bytes;
use parquet::basic::Encoding;
use parquet::column::page::{CompressedPage, Page, PageWriter};
use parquet::column::writer::ColumnCloseResult;
use parquet::data_type::ByteArray;
use parquet::errors::Result;
use parquet::file::metadata::ColumnChunkMetaData;
use parquet::file::statistics::Statistics;
use parquet::file::writer::{SerializedPageWriter, TrackedWrite};
use parquet::schema::types::ColumnDescriptor;

use super::part::{ZSTD_LEVEL, compression};

/// Each row's text is searched for among them, and its index is one byte.
pub const MOST_TEXTS: usize = 32;
/// A longer text is not one of few, and would make the column's statistics large.
pub const LONGEST_TEXT: usize = 64;

/// A dictionary page and a data page. `indexes` are those of the rows that `definitions` has a 1 for.
pub fn column_chunk(
    column: Arc<ColumnDescriptor>,
    texts: &[&[u8]],
    definitions: &[i16],
    indexes: &[i64],
) -> Result<(Bytes, ColumnCloseResult)> {
    let (mut dictionary, mut data) = (Vec::new(), vec![0; 4]);
    for text in texts {
        dictionary.extend((text.len() as u32).to_le_bytes());
        dictionary.extend_from_slice(text);
    }
    push_runs(definitions, &mut data, |level| level as u8);
    let levels_len = data.len() as u32 - 4;
    data[..4].copy_from_slice(&levels_len.to_le_bytes());
    data.push(u8::BITS as u8);
    push_runs(indexes, &mut data, |index| index as u8);

    let (rows, mut sink) = (definitions.len(), TrackedWrite::new(Vec::new()));
    let mut pages = SerializedPageWriter::new(&mut sink);
    let compress = |bytes: &[u8]| zstd::bulk::compress(bytes, ZSTD_LEVEL).map(Bytes::from);
    let page = Page::DictionaryPage {
        buf: compress(&dictionary)?,
        num_values: texts.len() as u32,
        encoding: Encoding::PLAIN,
        is_sorted: false,
    };
    let first = pages.write_page(CompressedPage::new(page, dictionary.len()))?;
    let page = Page::DataPage {
        buf: compress(&data)?,
        num_values: rows as u32,
        encoding: Encoding::RLE_DICTIONARY,
        def_level_encoding: Encoding::RLE,
        rep_level_encoding: Encoding::RLE,
        statistics: None,
    };
    let second = pages.write_page(CompressedPage::new(page, data.len()))?;

    let [min, max] =
        [texts.iter().min(), texts.iter().max()].map(|it| it.map(|&it| ByteArray::from(it)));
    let nulls = (rows - indexes.len()) as u64;
    let metadata = ColumnChunkMetaData::builder(column)
        .set_compression(compression())
        .set_encodings(vec![Encoding::PLAIN, Encoding::RLE, Encoding::RLE_DICTIONARY])
        .set_num_values(rows as i64)
        .set_total_compressed_size((first.compressed_size + second.compressed_size) as i64)
        .set_total_uncompressed_size((first.uncompressed_size + second.uncompressed_size) as i64)
        .set_dictionary_page_offset(Some(first.offset as i64))
        .set_data_page_offset(second.offset as i64)
        .set_statistics(Statistics::byte_array(min, max, None, Some(nulls), false))
        .build()?;
    let bytes = Bytes::from(sink.into_inner()?);
    let result = ColumnCloseResult {
        bytes_written: bytes.len() as u64,
        rows_written: rows as u64,
        metadata,
        bloom_filter: None,
        column_index: None,
        offset_index: None,
    };
    Ok((bytes, result))
}

/// Parquet's run-length encoding of values that fit a byte: twice a run's length as a varint, then its value.
fn push_runs<T: Copy + PartialEq>(values: &[T], out: &mut Vec<u8>, byte: impl Fn(T) -> u8) {
    for run in values.chunk_by(T::eq) {
        prost::encoding::encode_varint(2 * run.len() as u64, out);
        out.push(byte(run[0]));
    }
}
