//! Starts and ends the sampler of `ustctl record`.

use std::sync::Arc;

use anyhow::Result;
use ust_consumerd::recording::Recording;

use crate::render::sampling::unevenness;

/// With `names_addresses`, the addresses in the recording's markers get their names.
pub fn start(
    recording: &Arc<Recording>,
    watched: &ust_perf::Target,
    names_addresses: bool,
) -> Result<()> {
    let is_wanted = recording.config.sampler.is_on();
    if !is_wanted && !names_addresses {
        recording.watch_thread_names(watched);
        return Ok(());
    }
    match recording.start_sampler(watched) {
        Ok(sampler) if names_addresses => {
            let (addresses, classes) = (sampler.addresses(), Arc::clone(&recording.output.classes));
            recording.observe(move |packet| addresses.name_all(&classes, packet));
        }
        Ok(_) => {}
        Err(error) if is_wanted => return Err(error.into()),
        Err(error) => {
            recording.warn(format!("addresses are recorded without their names: {error}"))
        }
    }
    Ok(())
}

pub fn finish(recording: &Recording) {
    if let Some(causes) = unevenness(recording.finish_sampler().as_slice()).strip_prefix(", ") {
        recording.report.say(format!("sampling was {causes}"));
    }
}
