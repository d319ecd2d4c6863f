//! `list-pids` and `list-markers`.

use std::collections::BTreeSet;
use std::io::{self, BufWriter, Write};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use object::{Object, ObjectKind, ObjectSection, ReadCache};
use serde_json::json;
use ust_abi::catalog::{self, Field, Form, Kind, Scalar, Site};
use ust_abi::pattern;
use ust_abi::segment::SITE_AUTOPROBED;
use ust_control::procfs;
use ust_control::{Catalog, Segment, segments_of};

use crate::memory;
use crate::plain::{Plain, note};
use crate::record::rescue::attach;
use crate::render::json;

/// A file's sections of markers may be this large in all. They repeat each site that was inlined, so
/// they can be larger than a process's catalog.
const MAX_SECTION_BYTES: u64 = 256 << 20;

#[derive(Debug, clap::Args)]
pub struct Pids {
    /// Print JSON
    #[arg(long)]
    json: bool,
}

impl Pids {
    pub fn run(self) -> Result<()> {
        let (mut rows, mut out) = (Vec::new(), io::stdout().lock());
        for pid in procfs::all_pids() {
            let segments = segments_of(pid);
            let Some(first) = segments.first() else { continue };
            let (name, bits, command) =
                (first.program(), first.identity.pointer_bits, procfs::command_line(pid));
            let count = |segment: &Segment| listed_sites(segment, &segment.catalog()).len();
            let markers: usize = segments.iter().map(count).sum();
            let traces: BTreeSet<_> = segments
                .iter()
                .flat_map(|segment| segment.traces())
                .map(|trace| trace.spec.name)
                .collect();
            if !self.json {
                if rows.is_empty() {
                    writeln!(out, "    PID  BITS  MARKERS  TRACES  COMMAND")?;
                }
                writeln!(
                    out,
                    "{pid:>7}  {bits:>4}  {markers:>7}  {:>6}  {}",
                    traces.len(),
                    Plain(&command.join(" "))
                )?;
            }
            rows.push(json!({"pid": pid, "name": name, "command": command, "bits": bits, "markers": markers, "traces": traces}));
        }
        if self.json {
            json::print(&rows)?;
        } else if rows.is_empty() {
            note("no process that you may trace has the ust tracer");
        }
        Ok(())
    }
}

#[derive(Debug, clap::Args)]
pub struct Markers {
    /// A running process, or an executable or library, which is not run
    #[arg(value_name = "PID|FILE")]
    source: PathBuf,
    /// Print JSON
    #[arg(long)]
    json: bool,
    /// Print the lines that UST's `ustctl --list-markers` printed
    #[arg(long, conflicts_with = "json")]
    classic: bool,
}

struct Listed {
    site: Site,
    enabled: bool,
    id: usize,
}

impl Markers {
    pub fn run(self) -> Result<()> {
        let pid = self.source.to_str().and_then(|text| text.parse().ok());
        let mut listed = pid.map_or_else(|| of_file(&self.source), of_process)?;
        listed.sort_by_cached_key(|Listed { site, .. }| {
            (site.name.clone(), site.file.clone(), site.line, site.encode())
        });
        listed.iter().filter_map(|listed| listed.site.format_warning()).for_each(note);
        if self.json {
            return Ok(json::print(&listed.iter().map(Listed::json).collect::<Vec<_>>())?);
        }
        let mut out = BufWriter::new(io::stdout().lock());
        let width =
            listed.iter().map(|listed| listed.site.name.chars().count()).max().unwrap_or(0).min(40);
        for Listed { site, enabled, id } in &listed {
            let name = Plain(&site.name);
            if self.classic {
                let (pid, state, format) =
                    (pid.unwrap_or(0), u8::from(*enabled), classic_format(site));
                writeln!(
                    out,
                    "{{PID: {pid}, channel/marker: {name}, state: {state}, fmt: {format:?} {id:#x}}}"
                )?;
            } else {
                let fields: Vec<_> = site
                    .fields
                    .iter()
                    .map(|field| match type_name(site, field) {
                        Some(kind) => format!("{}: {kind}", field.name),
                        None => field.name.clone(),
                    })
                    .collect();
                let (state, form) = (
                    if *enabled { "on" } else { "off" },
                    if site.form == Form::Span { "span" } else { "" },
                );
                write!(out, "{name:width$}  {state:3}  {form}({})", Plain(&fields.join(", ")))?;
                if !site.file.is_empty() {
                    write!(out, "  {}:{}", Plain(&site.file), site.line)?;
                }
                writeln!(out)?;
            }
        }
        Ok(out.flush()?)
    }
}

impl Listed {
    fn json(&self) -> serde_json::Value {
        let Self { site, enabled, .. } = self;
        let fields: Vec<_> = site
            .fields
            .iter()
            .map(|field| json!({"name": field.name, "type": type_name(site, field)}))
            .collect();
        let mut entry = json!({"name": site.name, "enabled": enabled, "fields": fields, "file": site.file, "line": site.line});
        let optional = [
            ("format", json!(site.format)),
            ("level", json!(site.level_name())),
            ("span", json!((site.form == Form::Span).then_some(true))),
        ];
        for (key, value) in optional {
            if !value.is_null() {
                entry[key] = value;
            }
        }
        entry
    }
}

fn type_name(site: &Site, field: &Field) -> Option<String> {
    (!site.is_untyped).then(|| field.type_name())
}

/// The site's format, or one that says the same as its fields.
fn classic_format(site: &Site) -> String {
    let conversion = |kind| match kind {
        _ if site.is_untyped => "?",
        Kind::Scalar(Scalar::F32 | Scalar::F64) => "%f",
        Kind::Scalar(Scalar::Pointer) => "%p",
        Kind::Scalar(scalar) if scalar.is_signed() => "%d",
        Kind::Scalar(_) | Kind::U128 => "%u",
        Kind::I128 => "%d",
        Kind::Char => "%c",
        Kind::Enum | Kind::Text | Kind::List(_) | Kind::Texts | Kind::Struct => "%s",
    };
    let fields =
        site.fields.iter().map(|field| format!("{} {}", field.name, conversion(field.kind)));
    site.format.clone().unwrap_or_else(|| fields.collect::<Vec<_>>().join(" "))
}

fn listed_sites<'a>(segment: &'a Segment, catalog: &'a Catalog) -> Vec<(usize, &'a Site)> {
    let mut sites = segment.markers(catalog).collect();
    catalog::prefer_typed(&mut sites, |(_, site)| site);
    sites
}

fn of_process(pid: u32) -> Result<Vec<Listed>> {
    let mut listed = Vec::new();
    for segment in attach(pid)? {
        let (catalog, traces) = (segment.catalog(), segment.traces().collect::<Vec<_>>());
        listed.extend(listed_sites(&segment, &catalog).into_iter().map(|(id, site)| {
            let autoprobed = segment.site_flags(id) & SITE_AUTOPROBED != 0;
            Listed {
                site: site.clone(),
                enabled: traces
                    .iter()
                    .any(|trace| trace.spec.rule_for(site.name.as_bytes(), autoprobed).is_some()),
                id,
            }
        }));
        segment.reasons_for_silence(|_| true).into_iter().for_each(note);
    }
    Ok(listed)
}

fn of_file(path: &Path) -> Result<Vec<Listed>> {
    memory::limit()?;
    let unreadable = || format!("cannot read {path:?}");
    let file = ReadCache::new(ust_ctf::open_regular(path).with_context(unreadable)?);
    let elf = object::File::parse(&file)
        .ok()
        .filter(|elf| matches!(elf.kind(), ObjectKind::Executable | ObjectKind::Dynamic));
    let elf =
        elf.with_context(|| format!("{path:?} is not an ELF executable or shared library"))?;
    let has_sites = |name: &str| name.starts_with(catalog::SECTION) || name == catalog::C_SECTION;
    let sections = || elf.sections().filter(|section| section.name().is_ok_and(has_sites));
    ensure!(
        sections().map(|section| section.size()).fold(0, u64::saturating_add) <= MAX_SECTION_BYTES,
        "{path:?} claims more than {} MiB of markers, which is past the limit",
        MAX_SECTION_BYTES >> 20
    );
    let sections: Result<Vec<_>, _> = sections().map(|section| section.data()).collect();
    let sections = sections.map_err(anyhow::Error::msg).with_context(unreadable)?;
    // The optimizer copies sites.
    let distinct =
        |section| BTreeSet::from_iter(catalog::section_entries(section).map(|(_, entry)| entry));
    let sites = sections
        .into_iter()
        .flat_map(distinct)
        .filter_map(|entry| Site::decode(entry, if elf.is_64() { 64 } else { 32 }));
    let listed: Vec<_> = sites
        .chain(crate::lttng::file::sites(&elf))
        .filter(|site| site.form.is_listed() && !pattern::is_internal(site.name.as_bytes()))
        .zip(0..)
        .map(|(site, id)| Listed { site, enabled: false, id })
        .collect();
    ensure!(
        !listed.is_empty(),
        "{path:?} has no ust markers, and no tracepoints of LTTng-UST 2.13 or later"
    );
    Ok(listed)
}
