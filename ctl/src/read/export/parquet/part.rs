//! One file of a dataset.

use std::fmt::Write as _;
use std::fs::{self, File};
use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use jiff::{SignedDuration, civil};
use parquet::basic::{Compression, Encoding, Type as Physical, ZstdLevel};
use parquet::file::properties::{EnabledStatistics, WriterProperties};
use parquet::file::writer::SerializedFileWriter;
use parquet::schema::types::{SchemaDescriptor, Type as Schema};
use ust_ctf::journal::Header;

use super::column::Column;
use super::pandas;
use crate::read::file::private_file;

pub const DAY_NS: i64 = 86_400_000_000_000;

pub const ZSTD_LEVEL: i32 = 1;

pub fn compression() -> Compression {
    Compression::ZSTD(ZstdLevel::try_new(ZSTD_LEVEL).expect("zstd has that level"))
}

/// Text as a single folder name. It is never `..`, and engines do not take it for a hidden file.
pub fn component(text: &str) -> String {
    const MAX_LEN: usize = 200;
    let mut name = String::new();
    for byte in text.bytes() {
        let is_inner = !name.is_empty() && matches!(byte, b'.' | b'_');
        if byte.is_ascii_alphanumeric() || byte == b'-' || is_inner {
            name.push(byte.into());
        } else {
            _ = write!(name, "%{byte:02X}");
        }
    }
    if name.is_empty() || name.len() > MAX_LEN {
        // The hash is spelt out here because it must be the same on every host, in every release.
        let hash =
            text.bytes().fold(0, |hash: u64, byte| hash.wrapping_mul(1_000_003) ^ u64::from(byte));
        name.truncate(MAX_LEN);
        _ = write!(name, "~{hash:016x}");
    }
    name
}

/// Where a table keeps the rows of one trace and one day. No other trace has that name, and the
/// same trace exported again replaces its own file.
pub fn path(table: &Path, header: &Header, day: i64) -> PathBuf {
    let date = civil::date(1970, 1, 1).saturating_add(SignedDuration::from_hours(24 * day));
    table.join(format!("host={}/date={date}/{}.parquet", component(&header.host), header.uuid))
}

/// A hidden file, which engines pass over until it is whole. It holds no descriptor between
/// writes, since a trace may have more markers than a process may have open files.
#[derive(Debug)]
struct Draft {
    path: PathBuf,
    file: Option<File>,
}

impl Write for Draft {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        match &mut self.file {
            Some(file) => file.write(bytes),
            closed => closed.insert(File::options().append(true).open(&self.path)?).write(bytes),
        }
    }

    fn flush(&mut self) -> io::Result<()> {
        self.file = None;
        Ok(())
    }
}

impl Drop for Draft {
    fn drop(&mut self) {
        // It is gone already unless the export failed.
        _ = fs::remove_file(&self.path);
    }
}

#[derive(Debug)]
pub struct Part {
    path: PathBuf,
    writer: SerializedFileWriter<Draft>,
}

impl Part {
    pub fn create(path: PathBuf, columns: &[Column]) -> anyhow::Result<Self> {
        Ok(Self { writer: create(&path, columns)?, path })
    }

    /// Writes the columns' values as a row group.
    pub fn write(&mut self, columns: Vec<Column>) -> anyhow::Result<()> {
        let described = self.writer.schema_descr().columns().to_vec();
        let mut group = self.writer.next_row_group()?;
        for (column, described) in columns.into_iter().zip(described) {
            column.write(&mut group, described)?;
        }
        group.close()?;
        Ok(self.writer.flush()?)
    }

    pub fn finish(self) -> anyhow::Result<()> {
        Ok(fs::rename(&self.writer.into_inner()?.path, &self.path)?)
    }
}

fn create(path: &Path, columns: &[Column]) -> anyhow::Result<SerializedFileWriter<Draft>> {
    let fields = columns.iter().map(Column::schema).collect::<Result<_, _>>()?;
    let schema = Arc::new(Schema::group_type_builder("schema").with_fields(fields).build()?);
    // Statistics and offsets for each page would be held in memory until the file ends.
    let mut properties = WriterProperties::builder()
        .set_compression(compression())
        .set_statistics_enabled(EnabledStatistics::Chunk)
        .set_offset_index_disabled(true)
        .set_key_value_metadata(Some(vec![pandas::metadata(columns)]))
        .set_dictionary_page_size_limit(64 << 10);
    // Times, ids and counters differ little from row to row.
    for column in SchemaDescriptor::new(Arc::clone(&schema)).columns() {
        if matches!(column.physical_type(), Physical::INT32 | Physical::INT64) {
            properties = properties
                .set_column_dictionary_enabled(column.path().clone(), false)
                .set_column_encoding(column.path().clone(), Encoding::DELTA_BINARY_PACKED);
        }
    }

    let name = path.file_name().unwrap_or_default().display();
    let path = path.with_file_name(format!(".{name}.{}", std::process::id()));
    path.parent().map(fs::create_dir_all).transpose()?;
    let draft = Draft { file: Some(private_file().open(&path)?), path };
    Ok(SerializedFileWriter::new(draft, schema, Arc::new(properties.build()))?)
}
