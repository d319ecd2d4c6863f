//! An event as a line of text.

use ust_abi::format::{self, Piece, Star};
use ust_ctf::{Class, Event};
use ust_requests::Tracked;

use super::append::{push_display, push_integer};
use super::per_class::PerClass;
use super::printf::Spec;
use super::style::{Ink, Palette};
use super::trace_context::TraceContext;
use super::units::Nanos;
use super::value::{self, push_plain};
use crate::plain::Plain;

#[derive(Debug)]
pub struct Lines {
    palette: Palette,
    templates: PerClass<Template>,
}

/// The parts that all events of a class share, ready to copy.
#[derive(Debug, Default)]
struct Template {
    name: Vec<u8>,
    /// For each field that is shown, what precedes it and how it is shown.
    fields: Vec<(Vec<u8>, Option<Spec>)>,
    /// What the remaining fields are for: each is the width or the precision of one that is shown.
    stars: Vec<Star>,
    tail: Vec<u8>,
}

impl Template {
    fn new(class: &Class, palette: Palette) -> Self {
        let mut name = palette.paint(Ink::of_marker(&class.name), Plain(&class.name));
        if let Some(level) = &class.level {
            name += &format!(" {}", Plain(&level.to_uppercase()));
        }
        let format = class.format.as_deref().map(|format| format.trim_end_matches(['\r', '\n']));
        let format = format.filter(|format| !format.trim().is_empty());
        let template = format.and_then(|format| {
            Self::from_format(class, format).or_else(|| Self::without_arguments(class, format))
        });
        let template = template.unwrap_or_else(|| Self::from_names(class, palette));
        Self { name: name.into_bytes(), ..template }
    }

    /// None unless the format accounts for each field.
    fn from_format(class: &Class, format: &str) -> Option<Self> {
        let pieces = format::parse_c(format).ok()?;
        let (mut fields, mut literal) = (Vec::new(), b" ".to_vec());
        for piece in &pieces {
            match piece {
                Piece::Literal(text) => push_plain(&mut literal, text),
                Piece::Conversion(conversion) => {
                    let spec = Spec::new(conversion, &class.fields.get(fields.len())?.ty);
                    fields.push((std::mem::take(&mut literal), Some(spec)));
                }
            }
        }
        // Version 0.1.0 recorded no `*`.
        let has_stars = class.fields.len() > fields.len();
        let stars = Vec::from_iter(format::stars(&pieces).filter(|_| has_stars));
        let is_whole = fields.len() + stars.len() == class.fields.len();
        is_whole.then(|| Self { fields, stars, tail: literal, ..Self::default() })
    }

    /// The format as it was written, for a site whose arguments could not be recorded.
    fn without_arguments(class: &Class, format: &str) -> Option<Self> {
        let reason = format::why_unrecorded(format).filter(|_| class.fields.is_empty())?;
        let tail = format!(" {} (arguments not recorded: {})", Plain(format), Plain(&reason));
        Some(Self { tail: tail.into_bytes(), ..Self::default() })
    }

    fn from_names(class: &Class, palette: Palette) -> Self {
        let label = |name| palette.paint(Ink::Faint, format_args!("{}=", Plain(name)));
        let labels =
            super::shown_fields(class).iter().map(|field| format!(" {}", label(&field.name)));
        Self { fields: labels.map(|label| (label.into_bytes(), None)).collect(), ..Self::default() }
    }

    /// The conversion at `index`, with the width and the precision that this event gives it.
    #[cold]
    fn with_stars(&self, mut spec: Spec, index: usize, event: &Event) -> Spec {
        for (star, (_, argument)) in self.stars.iter().zip(event.values().skip(self.fields.len())) {
            if star.conversion == index {
                spec.apply_star(star.is_precision, argument);
            }
        }
        spec
    }

    #[inline]
    fn push_fields(&self, event: &Event, out: &mut Vec<u8>) {
        let shown = self.fields.iter().zip(event.values());
        for (index, ((before, spec), (_, value))) in shown.enumerate() {
            out.extend_from_slice(before);
            match spec {
                Some(spec) if self.stars.is_empty() => spec.push(out, value),
                Some(spec) => self.with_stars(*spec, index, event).push(out, value),
                None => value::push(out, value),
            }
        }
        out.extend_from_slice(&self.tail);
        if event.class.truncated {
            for field in event.truncated() {
                push_display(out, format_args!(" ({} was cut)", Plain(&field.name)));
            }
        }
    }
}

impl Lines {
    pub fn new(palette: Palette) -> Self {
        Self { palette, templates: PerClass::default() }
    }

    /// Only the marker's name and its fields.
    pub fn message(&mut self, event: &Event) -> String {
        let template = self.templates.get(event, |class| Template::new(class, self.palette));
        let mut message = template.name.clone();
        template.push_fields(event, &mut message);
        String::from_utf8_lossy(&message).into_owned()
    }

    #[inline]
    pub(super) fn push(
        &mut self,
        event: &Event,
        tracked: &Tracked,
        trace_context: &TraceContext,
        out: &mut Vec<u8>,
    ) {
        let palette = self.palette;
        out.extend_from_slice(palette.start(Ink::Faint).as_bytes());
        push_place(event, trace_context, out);
        out.extend_from_slice(palette.stop().as_bytes());

        let template = self.templates.get(event, |class| Template::new(class, palette));
        out.extend_from_slice(&template.name);
        if let Some(word) = event.class.role.word() {
            out.push(b' ');
            out.extend_from_slice(word.as_bytes());
            if let Some(ended) = tracked.ended {
                push_display(out, format_args!(" {}", Nanos(ended.duration_ns)));
            }
            if let Some(outcome) = super::bad_outcome(event, tracked) {
                push_display(out, format_args!(" {}", palette.paint(Ink::Alert, outcome.name())));
            }
        }
        template.push_fields(event, out);
        if !event.class.context.is_empty() {
            out.extend_from_slice(palette.start(Ink::Faint).as_bytes());
            for (name, word) in event.available_context() {
                push_display(out, format_args!(" {}:", Plain(name)));
                match word {
                    Some(word) => value::push(out, value::of_context(name, word)),
                    None => out.extend_from_slice(b"unavailable"),
                }
            }
            out.extend_from_slice(palette.stop().as_bytes());
        }
    }
}

/// When and where: seconds from the start, the host, `pid/tid` and the CPU.
#[inline]
fn push_place(event: &Event, trace_context: &TraceContext, out: &mut Vec<u8>) {
    const SECOND: u64 = 1_000_000_000;
    let elapsed = trace_context.wall_ns(event).wrapping_sub(trace_context.zero_wall_ns);
    let (seconds, nanos) = (elapsed.unsigned_abs() / SECOND, elapsed.unsigned_abs() % SECOND);
    if elapsed < 0 {
        out.push(b'-');
    }
    push_integer(out, seconds);
    // Adding a second pads the nanoseconds with zeros. Its leading 1 then becomes the point.
    let point = out.len();
    push_integer(out, (SECOND + nanos) as u32);
    out[point] = b'.';
    out.push(b' ');
    if trace_context.names_host {
        out.extend_from_slice(&trace_context.host);
        out.push(b' ');
    }
    push_integer(out, event.pid);
    out.push(b'/');
    push_integer(out, event.tid);
    out.extend_from_slice(b" cpu");
    match event.cpu {
        Some(cpu) => push_integer(out, cpu),
        None => out.push(b'?'),
    }
    out.push(b' ');
}
