//! Functions, and how many samples fall in and below each.

use std::cmp::Reverse;

use foldhash::HashMap;
use ust_ctf::journal::{Location, SourceFrame};

use crate::stack::{Owner, allocating_frame, own_indices};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct FunctionId(u32);

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Function {
    /// For code that has no name, its range of addresses, or `[unresolved]` for all of its image.
    name: String,
    is_resolved: bool,
    /// The path of the executable or library.
    pub image: String,
    /// These are the copies that were inlined into other functions.
    pub inlined: bool,
    /// The first place in it that was seen.
    pub file: Option<String>,
    pub line: Option<u32>,
    owner: Option<Owner>,
}

impl Function {
    pub fn name(&self) -> &str {
        &self.name
    }

    /// The image's file name.
    pub fn image_name(&self) -> &str {
        self.image.rsplit('/').next().unwrap_or_default()
    }
}

#[derive(Debug, Default)]
pub struct Functions {
    all: Vec<Function>,
    ids: HashMap<(String, String, bool), FunctionId>,
}

impl Functions {
    /// The functions at a location, innermost first. All but the last are inlined.
    pub fn at(&mut self, location: Option<&Location>) -> Vec<FunctionId> {
        let image = location.map_or("[unknown]", |location| &location.image);
        let Some((outermost, inlined)) = location.and_then(|location| location.frames.split_last())
        else {
            let range = location.and_then(Location::range_name);
            return vec![self.intern(
                range.as_deref().unwrap_or("[unresolved]"),
                None,
                image,
                false,
            )];
        };
        let frames = inlined.iter().map(|frame| (frame, true)).chain([(outermost, false)]);
        frames
            .map(|(frame, inlined)| self.intern(&frame.function, Some(frame), image, inlined))
            .collect()
    }

    /// The function that allocates at a location. Its inlined copies count as itself.
    pub fn allocating_at(&mut self, location: Option<&Location>) -> FunctionId {
        match location.and_then(|it| Some((&it.image, &it.frames[allocating_frame(it)?]))) {
            Some((image, frame)) => self.intern(&frame.function, Some(frame), image, false),
            None => self.at(location)[0],
        }
    }

    /// For a function of which only the address is known.
    pub fn at_address(&mut self, address: &str) -> FunctionId {
        self.intern(address, None, "[unknown]", false)
    }

    fn intern(
        &mut self,
        name: &str,
        frame: Option<&SourceFrame>,
        image: &str,
        inlined: bool,
    ) -> FunctionId {
        let (name, is_resolved) = (name.to_owned(), frame.is_some());
        *self.ids.entry((name.clone(), image.to_owned(), inlined)).or_insert_with(|| {
            let (file, line) =
                frame.map(|frame| (frame.file.clone(), frame.line)).unwrap_or_default();
            let owner = Owner::of(image, frame);
            self.all.push(Function {
                name,
                is_resolved,
                image: image.to_owned(),
                inlined,
                file,
                line,
                owner,
            });
            FunctionId(self.all.len() as u32 - 1)
        })
    }
}

impl std::ops::Index<FunctionId> for Functions {
    type Output = Function;

    fn index(&self, id: FunctionId) -> &Function {
        &self.all[id.0 as usize]
    }
}

/// Which function of a stack gets its weight as its own.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Charge {
    /// The innermost that is not inlined.
    Host,
    Inlined,
    /// The innermost of the program's own. All waits end in the same few functions of libc.
    Program,
}

impl Charge {
    fn leaf(self, functions: &Functions, stack: &[FunctionId]) -> Option<FunctionId> {
        let mut ids = stack.iter().copied();
        match self {
            Self::Host => ids.find(|&id| !functions[id].inlined),
            Self::Inlined => ids.next(),
            Self::Program => {
                let owners = Vec::from_iter(ids.map(|id| functions[id].owner));
                let caller = || owners.iter().position(|&owner| owner > Some(Owner::System));
                stack.get(own_indices(&owners).next().or_else(caller).unwrap_or(0)).copied()
            }
        }
    }
}

/// A count to which each stack adds once, however often it recurses.
#[derive(Clone, Copy, Debug, Default)]
struct OncePerStack {
    count: u64,
    last_stack: u64,
}

impl OncePerStack {
    fn add(&mut self, stack: u64, count: u64) {
        if std::mem::replace(&mut self.last_stack, stack) != stack {
            self.count += count;
        }
    }
}

#[derive(Debug, Default)]
struct Weight {
    own: u64,
    total: OncePerStack,
    callers: HashMap<FunctionId, OncePerStack>,
}

#[derive(Debug, Default)]
pub struct Weights {
    /// In a profile of time blocked, each nanosecond counts as a sample.
    pub samples: u64,
    /// Samples whose innermost frame has no name.
    pub unresolved: u64,
    stacks: u64,
    by_function: HashMap<FunctionId, Weight>,
}

impl Weights {
    /// Adds `count` samples of one stack, which is innermost first.
    pub fn add(&mut self, functions: &Functions, stack: &[FunctionId], count: u64, charge: Charge) {
        // No other sum is greater.
        let count = count.min(u64::MAX - self.samples);
        self.samples += count;
        self.stacks += 1;
        let leaf = charge.leaf(functions, stack);
        if leaf.is_none_or(|id| !functions[id].is_resolved) {
            self.unresolved += count;
        }
        if let Some(leaf) = leaf {
            self.by_function.entry(leaf).or_default().own += count;
        }
        for (depth, &id) in stack.iter().enumerate() {
            let weight = self.by_function.entry(id).or_default();
            weight.total.add(self.stacks, count);
            if let Some(&caller) = stack.get(depth + 1) {
                weight.callers.entry(caller).or_default().add(self.stacks, count);
            }
        }
    }

    /// The samples in a function itself, and those in it or below it.
    pub fn of(&self, id: FunctionId) -> (u64, u64) {
        self.by_function.get(&id).map_or((0, 0), |weight| (weight.own, weight.total.count))
    }

    /// The sampled functions, by their own samples or by their totals.
    pub fn ranking(&self, functions: &Functions, by_total: bool) -> Vec<FunctionId> {
        let mut ids = Vec::from_iter(self.by_function.keys().copied());
        ids.sort_by_cached_key(|&id| {
            let (own, total) = self.of(id);
            (Reverse(if by_total { (total, own) } else { (own, total) }), functions[id].name(), id)
        });
        ids
    }

    /// Who called a function, in how many samples, most first.
    pub fn callers(&self, id: FunctionId) -> Vec<(FunctionId, u64)> {
        let callers = self.by_function.get(&id).into_iter().flat_map(|weight| &weight.callers);
        let mut callers: Vec<_> =
            callers.map(|(&caller, samples)| (caller, samples.count)).collect();
        callers.sort_unstable_by_key(|&(caller, samples)| (Reverse(samples), caller));
        callers
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn recursion_counts_once_and_an_inlined_leaf_is_charged_as_asked() {
        let mut functions = Functions::default();
        let frame =
            |name: &str| SourceFrame { function: name.to_owned(), ..SourceFrame::default() };
        let frames = vec![frame("add"), frame("walk")];
        let location = Location { image: "/bin/app".to_owned(), offset: 0, frames, range: None };
        let [add, walk] = functions.at(Some(&location))[..] else { panic!("two frames") };
        for (charge, of_add, of_walk) in
            [(Charge::Host, (0, 3), (3, 3)), (Charge::Inlined, (3, 3), (0, 3))]
        {
            let mut weights = Weights::default();
            weights.add(&functions, &[add, walk, walk, walk], 3, charge);
            assert_eq!((weights.of(add), weights.of(walk)), (of_add, of_walk));
            assert_eq!(weights.callers(walk), [(walk, 3)]);
        }
    }
}
