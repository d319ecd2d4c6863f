//! The option `--pair`, and what the user should know of the spans that it makes.

use anyhow::{Result, bail, ensure};
use ust_analysis::pairing::{Pair, Pairings};
use ust_ctf::Role;

use super::input::{self, Input, note};
use crate::render::units::Count;
use crate::words::{self, Misuse};

/// `BEGIN..END[:KEY[,KEY]]`, in which a marker may be spelt `provider:event` too.
pub fn parse(text: &str) -> Result<Pair, String> {
    let (begin, rest) = text.split_once("..").ok_or("a pair is BEGIN..END or BEGIN..END:KEY")?;
    let (channel, event) = rest.split_once(['/', ':']).ok_or("END is a marker, CHANNEL/EVENT")?;
    let (event, keys) =
        event.split_once(':').map_or((event, None), |(event, keys)| (event, Some(keys)));
    let keys = keys
        .into_iter()
        .flat_map(|keys| keys.split(','))
        .map(words::field)
        .collect::<Result<_, _>>()?;
    let (begin, end) =
        (words::marker(begin.trim())?, format!("{}/{}", channel.trim(), event.trim()));
    if begin.contains('*') || end.contains('*') {
        return Err(
            "a pair names two markers, with no wildcard; give --pair once for each".to_owned()
        );
    }
    Ok(Pair { begin, end, keys })
}

/// Fails unless the traces have what `pairs` name. Then it takes the pass that pairing needs.
pub fn survey(pairs: &[Pair], input: &mut Input) -> Result<()> {
    let (catalog, mut named) = (input.scan.catalog(), Vec::new());
    for (marker, keys) in pairs.iter().flat_map(|it| [(&it.begin, &it.keys), (&it.end, &it.keys)]) {
        ensure!(
            !named.contains(&marker),
            Misuse(format!("--pair names {marker} twice, and an event can have only one part"))
        );
        named.push(marker);
        if let Some(mistake) = input::misspelling(&catalog, marker) {
            bail!(mistake);
        }
        let classes =
            || input.scan.reader().classes().map(|it| it.1).filter(|class| class.name == *marker);
        ensure!(classes().all(|class| class.role == Role::Instant), "{marker} is a span already");
        let fields = || classes().flat_map(|class| &class.fields).map(|field| &*field.name);
        if let Some(key) = keys.iter().find(|&key| fields().all(|name| name != key)) {
            bail!("{marker} has no field {key:?}{}", ust_filter::nearest::hint(key, fields()));
        }
    }
    let totals = input.scan.reader().totals();
    for (pair, pairings) in input.with_progress(|scan| scan.survey_pairs().to_vec()) {
        let (
            Pair { begin, end, keys },
            Pairings { ends_without_begin, lacks_threads, lacks_processes, .. },
        ) = (pair, pairings);
        let warn = |text: String| note(format_args!("warning: {text}"));
        if ends_without_begin > 0 {
            warn(format!(
                "{} of {end} had no {begin} to end",
                Count(ends_without_begin).of("event")
            ));
        }
        if lacks_processes {
            warn(format!(
                "the trace does not tell processes apart, so {begin} may be paired with another program's end; record with LTTng's contexts vpid and vtid"
            ));
        } else if lacks_threads && keys.is_empty() {
            warn(format!(
                "the trace does not tell threads apart, so {begin} may be paired with another thread's end; name a KEY, or record with LTTng's contexts vpid and vtid"
            ));
        }
        if !totals.has_all_of(&[&begin, &end]) {
            warn(format!(
                "the trace lacks some events, so {begin} may be paired with a later end than its own"
            ));
        }
    }
    Ok(())
}
