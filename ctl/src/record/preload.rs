//! The libraries that trace a program which was not built for it.

use std::ffi::{OsStr, OsString};
use std::fs::File;
use std::path::PathBuf;
use std::process::Command;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use object::{Object, ObjectSection, ObjectSymbol, ReadCache};
use ust_abi::preload::CallFilter;

use crate::plain::note;
use crate::words;

#[derive(Clone, Debug, Default, clap::Args)]
pub struct Preloads {
    /// Record the command's calls of malloc, free and their relatives
    #[arg(long, conflicts_with_all = ["processes", "all"])]
    pub malloc: bool,
    /// Record entry to and exit from functions built with -finstrument-functions
    #[arg(long, conflicts_with_all = ["processes", "all"])]
    pub functions: bool,
    #[command(flatten)]
    pub calls: CallOptions,
    /// Preload libust.so
    #[arg(long, conflicts_with_all = ["processes", "all"], hide = true)]
    pub libust: bool,
    /// With --explain, preload nothing into the command, though a lock's holder may then go unnamed
    #[arg(long, conflicts_with_all = ["malloc", "functions"])]
    pub no_preload: bool,
    /// Record who wakes a lock's waiters. `--explain` does without it if it is not installed.
    #[arg(skip)]
    pub wakes: bool,
}

/// Which calls `--functions` records. The program applies them.
#[derive(Clone, Debug, Default, clap::Args)]
pub struct CallOptions {
    /// With --functions, record only the calls of functions of this name; `*` stands for any text
    #[arg(long = "function", value_name = "NAME", requires = "functions", value_parser = name)]
    only: Vec<String>,
    /// With --functions, leave out the calls of functions of this name
    #[arg(long = "skip-function", value_name = "NAME", requires = "functions", value_parser = name)]
    skipped: Vec<String>,
    /// With --functions, record only N levels of calls, of those that their names admit
    #[arg(long, value_name = "N", requires = "functions", value_parser = clap::value_parser!(u32).range(1..))]
    depth: Option<u32>,
    /// With --functions, record only the calls that return after TIME or more
    #[arg(long, value_name = "TIME", requires = "functions", value_parser = words::time)]
    min_duration: Option<Duration>,
}

fn name(text: &str) -> Result<String, &'static str> {
    let is_name = !text.trim().is_empty() && !text.contains(['\n', '\r']);
    is_name.then(|| text.to_owned()).ok_or("a function's name is one line of text")
}

impl CallOptions {
    pub fn filter(&self) -> CallFilter {
        // A comma separates names, unless it may be among parameters.
        let names = |typed: &[String]| {
            let split =
                typed.iter().flat_map(|it| it.split(|c| c == ',' && !it.contains(['(', '<'])));
            split.map(|name| name.trim().to_owned()).collect()
        };
        CallFilter {
            only: names(&self.only),
            skipped: names(&self.skipped),
            depth: self.depth,
            min_duration_ns: self.min_duration.map(|time| time.as_nanos() as u64),
        }
    }
}

impl Preloads {
    pub fn apply(&self, command: &mut Command) -> Result<()> {
        let wanted = [
            (self.malloc, "libust_malloc.so"),
            (self.functions, "libust_functions.so"),
            (self.libust, "libust.so"),
        ];
        let wanted = wanted.into_iter().filter(|wanted| wanted.0);
        let mut paths = wanted.map(|(_, name)| library(name)).collect::<Result<Vec<_>>>()?;
        if self.wakes && !self.no_preload {
            let fitting = |path| {
                let program = command.get_program();
                ensure!(
                    loads_our_libraries(program) != Some(false),
                    "{program:?} is built for another word size or libc"
                );
                Ok(path)
            };
            match library("libust_wakes.so").and_then(fitting) {
                Ok(path) => paths.push(path),
                Err(error) => note(format!("warning: a lock's holder may go unnamed: {error:#}")),
            }
        }
        if !paths.is_empty() {
            paths.extend(std::env::var_os("LD_PRELOAD"));
            command.env("LD_PRELOAD", paths.join(&OsString::from(":")));
            // AddressSanitizer would end the program, for fear that these libraries replace its
            // functions. They pass each call on. Of two settings, the later one wins.
            let mut options = OsString::from("verify_asan_link_order=0:");
            options.push(std::env::var_os("ASAN_OPTIONS").unwrap_or_default());
            command.env("ASAN_OPTIONS", options);
        }
        if self.functions {
            command.env(CallFilter::VARIABLE, self.calls.filter().to_string());
        }
        let program = command.get_program();
        if (self.malloc || self.functions) && is_static(program) == Some(true) {
            note(format!(
                "warning: {program:?} is linked statically, so nothing can be preloaded into it"
            ));
        }
        if self.malloc && hides_its_allocator(program) == Some(true) {
            note(format!(
                "warning: {program:?} has its own malloc, from a sanitizer or an allocator that is linked into it, so --malloc may see nothing; link that as a shared library, or add -Wl,--export-dynamic-symbol='__sanitizer_*'"
            ));
        }
        Ok(())
    }
}

/// It is beside this program, as in a build, or in the `lib` of its prefix.
pub fn library(name: &str) -> Result<OsString> {
    let program = std::env::current_exe()?;
    let places =
        ["../lib/ust", "../lib", "."].map(|place| program.with_file_name(place).join(name));
    let path = places.iter().rev().find_map(|path| path.canonicalize().ok());
    let path = path.with_context(|| format!("{name} is not beside {program:?} or in its ../lib; install the libraries, as docs/install.md says"))?;
    ensure!(
        !path.to_string_lossy().contains([' ', ':']),
        "the loader's variables cannot name {path:?}, which holds a space or a colon"
    );
    Ok(path.into_os_string())
}

/// `None` for what is no ELF file.
fn is_static(program: &OsStr) -> Option<bool> {
    let file = ReadCache::new(File::open(locate(program)?).ok()?);
    Some(object::File::parse(&file).ok()?.section_by_name(".interp").is_none())
}

/// Whether the executable has a `malloc` that comes ahead of a preloaded one, and exports no
/// sanitizer's hooks to watch it by. `None` for what is no ELF file, such as a script.
fn hides_its_allocator(program: &OsStr) -> Option<bool> {
    let file = ReadCache::new(File::open(locate(program)?).ok()?);
    let elf = object::File::parse(&file).ok()?;
    let exports = |name| {
        elf.dynamic_symbols().any(|symbol| symbol.is_definition() && symbol.name() == Ok(name))
    };
    Some(exports("malloc") && !exports("__sanitizer_install_malloc_and_free_hooks"))
}

/// The loader of a 32-bit program would complain of them, and musl's would give up. `None` for
/// what is no dynamic ELF file.
fn loads_our_libraries(program: &OsStr) -> Option<bool> {
    let loader = |path: PathBuf| {
        let file = ReadCache::new(File::open(path).ok()?);
        let elf = object::File::parse(&file).ok()?;
        let path = elf.section_by_name(".interp")?.data().ok()?;
        Some(path.rsplit(|&byte| byte == b'/').next()?.to_vec())
    };
    Some(loader(locate(program)?)? == loader(std::env::current_exe().ok()?)?)
}

/// The file that runs for a command's first word.
pub fn locate(program: &OsStr) -> Option<PathBuf> {
    if program.as_encoded_bytes().contains(&b'/') {
        return Some(PathBuf::from(program)).filter(|path| path.is_file());
    }
    let folders = std::env::var_os("PATH")?;
    std::env::split_paths(&folders).map(|folder| folder.join(program)).find(|path| path.is_file())
}
