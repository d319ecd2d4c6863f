//! How the attribute and the derive name the tracer's macros in the crate that is being compiled.

use std::path::Path;

use proc_macro2::{Ident, Span, TokenStream};
use quote::quote;
use syn::LitStr;
use syn::parse::ParseStream;

/// The value of `crate =`, which may be in quotes, as `serde` has it.
pub fn parse_path(input: ParseStream) -> syn::Result<syn::Path> {
    if input.peek(LitStr) { input.parse::<LitStr>()?.parse() } else { input.parse() }
}

/// The path of the tracer's macro `name`. `given` is the user's `crate = path`.
pub fn tracer_macro(given: Option<&syn::Path>, name: &str) -> TokenStream {
    let name = Ident::new(name, Span::call_site());
    if let Some(path) = given {
        return quote!(#path::#name);
    }
    let (dependencies, written) = (dependencies(), written_prefix());
    let tracers = || dependencies.iter().filter(|dependency| dependency.is_tracer);
    // A crate may depend on several versions, each under a name of its own.
    let is_written = |tracer: &&Dependency| {
        written.as_deref().is_some_and(|prefix| prefix.trim_start_matches("::") == tracer.name)
    };
    let direct = tracers()
        .find(is_written)
        .or_else(|| dependencies.iter().find(|dependency| dependency.name == "ust"))
        .or_else(|| tracers().next());
    if let Some(tracer) = direct {
        let tracer = Ident::new_raw(&tracer.name, Span::call_site());
        return quote!(::#tracer::#name);
    }
    // Some other crate re-exports the macros, so `name` is beside the one that the user wrote.
    match written.and_then(|prefix| syn::parse_str::<syn::Path>(&prefix).ok()) {
        Some(prefix) => quote!(#prefix::#name),
        // The host is not rustc, but an editor, for example.
        None if dependencies.is_empty() => quote!(::ust::#name),
        None => quote!(#name),
    }
}

/// `telemetry` for `#[telemetry::instrument(..)]` and for `#[derive(telemetry::Field)]`.
fn written_prefix() -> Option<String> {
    let text: String = Span::call_site().source_text()?.split_whitespace().collect();
    let path = text.trim_start_matches("#[").split(['(', ']']).next()?;
    Some(path.rsplit_once("::")?.0.to_owned())
}

struct Dependency {
    /// As the crate that is being compiled knows it.
    name: String,
    is_tracer: bool,
}

/// From each `--extern NAME=FILE` of the compiler, in whose process a macro runs. Unlike
/// `Cargo.toml`, that is there with every build system, and needs no parser.
fn dependencies() -> Vec<Dependency> {
    let mut arguments = compiler_arguments().into_iter();
    let mut dependencies = Vec::new();
    while let Some(argument) = arguments.next() {
        let value = match argument.as_str() {
            "--extern" => arguments.next(),
            other => other.strip_prefix("--extern=").map(str::to_owned),
        };
        let Some(value) = value else { continue };
        let (name, file) = value.split_once('=').unwrap_or((&value, ""));
        // Options may come first, as in `priv:name`.
        let name = name.rsplit(':').next().unwrap_or(name);
        let file = Path::new(file).file_name().unwrap_or_default().to_string_lossy();
        let is_tracer = file.starts_with("libust-") || file.starts_with("libust.");
        dependencies.push(Dependency { name: name.to_owned(), is_tracer });
    }
    dependencies
}

/// With each `@FILE` replaced by that file's lines, as the compiler does it.
fn compiler_arguments() -> Vec<String> {
    let mut arguments = Vec::new();
    for argument in std::env::args_os() {
        let argument = argument.to_string_lossy();
        match argument.strip_prefix('@').and_then(|file| std::fs::read_to_string(file).ok()) {
            Some(text) => arguments.extend(text.lines().map(str::to_owned)),
            None => arguments.push(argument.into_owned()),
        }
    }
    arguments
}
