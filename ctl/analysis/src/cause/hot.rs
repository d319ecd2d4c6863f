//! Which code some samples have in common.

use std::rc::Rc;

use foldhash::{HashMap, HashSet};

use crate::history::{History, Sample};
use crate::stack::{Owner, Stack, StackId};

/// How much of the samples each function has, in or below it.
pub type Weights<'a> = HashMap<&'a str, u64>;

pub fn weigh<'a>(history: &'a History, samples: &[Sample]) -> Weights<'a> {
    let mut weights = Weights::default();
    for (stack, weight) in by_stack(samples) {
        let functions = history.stack(stack).frames.iter().map(|frame| &*frame.function);
        for function in HashSet::from_iter(functions) {
            *weights.entry(function).or_default() += weight;
        }
    }
    weights
}

fn by_stack(samples: &[Sample]) -> HashMap<StackId, u64> {
    let mut weights = HashMap::<_, u64>::default();
    samples.iter().for_each(|sample| {
        *weights.entry(sample.stack).or_default() += sample.period.min(u32::MAX.into())
    });
    weights
}

/// The deepest stack whose leaf has most of what the samples have beyond `usual`. `usual_total` is
/// the weight of all the usual samples.
pub fn hottest(
    history: &History,
    samples: &[Sample],
    usual: impl Fn(&str) -> u64,
    usual_total: u64,
) -> Rc<Stack> {
    let (weights, stacks) = (weigh(history, samples), by_stack(samples));
    let excess = stacks.values().sum::<u64>().saturating_sub(usual_total);
    let is_hot = |function: &str| weights[function].saturating_sub(usual(function)) * 2 > excess;
    let hot_part = |(&id, &weight): (&StackId, &u64)| {
        let stack = history.stack(id);
        let leaf = stack.frames.iter().position(|frame| is_hot(&frame.function))?;
        let hot = || stack.frames.iter().filter(|frame| is_hot(&frame.function));
        let own = hot().filter(|frame| frame.owner == Some(Owner::Program)).count();
        Some(((own, hot().count()), weight, std::cmp::Reverse(id), leaf))
    };
    let Some((_, _, id, leaf)) = stacks.iter().filter_map(hot_part).max() else {
        return Rc::default();
    };
    let stack = history.stack(id.0);
    let in_kernel =
        stacks.iter().filter(|(id, _)| history.stack(**id).in_kernel).map(|it| it.1).sum::<u64>();
    let in_kernel = in_kernel * 2 > stacks.values().sum();
    Rc::new(Stack { frames: stack.frames[leaf..].to_vec(), in_kernel, in_page_fault: false })
}
