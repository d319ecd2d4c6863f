//! Call stacks by name, with the program's own functions told from the rest.

use std::borrow::Cow;
use std::cell::OnceCell;
use std::rc::Rc;

use foldhash::HashMap;
use ust_ctf::journal::{Journal, Location, SourceFrame};
use ust_ctf::{Event, Value};

use crate::catalog::Catalog;

/// The location ids of a sample, leaf first.
pub fn stack_of<'a>(sample: &Event<'a>) -> impl Iterator<Item = u32> + use<'a> {
    let list = match sample.value("stack") {
        Some(Value::List(list)) => Some(list),
        _ => None,
    };
    list.into_iter().flat_map(|list| list.iter()).filter_map(|id| match id {
        Value::Unsigned(id) => id.try_into().ok(),
        _ => None,
    })
}

/// The functions at a location, innermost inlined one first. An unresolved place is named by its
/// image and range, so there is always at least one.
pub fn functions(journal: &Journal, location: Option<u32>) -> Vec<Cow<'_, str>> {
    match location.and_then(|id| journal.locations.get(&id)) {
        Some(known) if !known.frames.is_empty() => {
            known.frames.iter().map(|frame| Cow::from(&*frame.function)).collect()
        }
        Some(known) if known.range.is_some() => Vec::from_iter(known.range_name().map(Cow::from)),
        Some(known) if known.image.starts_with('[') => vec![Cow::from(&*known.image)],
        Some(known) if !known.image.is_empty() => {
            vec![format!("[{}]", known.image_name()).into()]
        }
        _ => vec!["[unknown]".into()],
    }
}

/// Of the frames at a place that allocates, the innermost that the standard library has not put there.
pub fn allocating_frame(location: &Location) -> Option<usize> {
    let is_own = |frame| Owner::of(&location.image, Some(frame)) > Some(Owner::System);
    location.frames.iter().position(is_own).or(location.frames.len().checked_sub(1))
}

/// Whose code a function is. Its file decides, or else its name.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Owner {
    /// The language's standard library, libc, and this tracer.
    System,
    /// An async runtime's scheduler and driver.
    Runtime,
    Library,
    Program,
}

const SYSTEM_IMAGES: &[&str] = &[
    "libc.",
    "libc-",
    "libpthread",
    "ld-",
    "libstdc++",
    "libc++",
    "libgcc_s",
    "libust",
    "libstd-",
];
const SYSTEM_FILES: &[&str] = &[
    "/rustc/",
    "/rust/deps/",
    "/rustlib/src/",
    "/usr/include/",
    "/include/c++/",
    "/sysdeps/",
    "/tracer/src/",
    "/tracer/tracing/src/",
    "/parking_lot",
    "/lock_api-",
    "/src/loom/std/",
];
const SYSTEM_CRATES: &[&str] = &[
    "std::",
    "core::",
    "alloc::",
    "ust::",
    "ust_tracing::",
    "parking_lot",
    "lock_api::",
    "tokio::loom::",
];
/// For a libc that is linked into the program. It has no line numbers there.
const LIBC_PREFIXES: &[&str] = &["_", "pthread_", "sem_", "futex_"];
const LIBC_NAMES: &[&str] = &[
    "syscall",
    "start_thread",
    "clone",
    "clone3",
    "read",
    "write",
    "recv",
    "send",
    "poll",
    "select",
    "epoll_wait",
    "fsync",
    "fdatasync",
    "sleep",
    "usleep",
    "nanosleep",
    "clock_nanosleep",
    "[plt]",
];
const RUNTIME_CRATES: &[&str] =
    &["tokio::runtime::", "mio::", "async_executor::", "async_io::", "polling::", "parking::"];
const RUNTIME_FOLDERS: &[&str] =
    &["/mio-", "/async-executor-", "/async-io-", "/polling-", "/parking-"];
const LIBRARY_FILES: &[&str] = &["/registry/src/", "/git/checkouts/", "/vendor/", "/third_party/"];
const LIBRARY_CRATES: &[&str] = &[
    "tokio::",
    "tracing",
    "futures",
    "hyper",
    "axum",
    "tower",
    "crossbeam",
    "rayon",
    "hashbrown::",
];

impl Owner {
    /// `None` for code that has no name, unless its image is the system's.
    pub(crate) fn of(image: &str, frame: Option<&SourceFrame>) -> Option<Self> {
        let owner = Self::by_names(image, frame.unwrap_or(&SourceFrame::default()));
        (frame.is_some() || owner == Self::System).then_some(owner)
    }

    fn by_names(image: &str, SourceFrame { function, file, .. }: &SourceFrame) -> Self {
        let image_name = image.rsplit('/').next().unwrap_or_default();
        let (name, path) =
            (function.trim_start_matches(['<', '&']), file.as_deref().unwrap_or_default());
        // In `<T as Trait>::method`, a type without a path leaves it to the trait.
        let of_trait = name.split_once(" as ").filter(|(of_type, _)| !of_type.contains("::"));
        let name = of_trait.map_or(name, |it| it.1);
        let name_begins = |prefixes: &[&str]| prefixes.iter().any(|it| name.starts_with(it));
        let path_has = |parts: &[&str]| parts.iter().any(|it| path.contains(it));
        let is_libc = file.is_none() && (name_begins(LIBC_PREFIXES) || LIBC_NAMES.contains(&name));
        let is_installed = image_name.contains(".so")
            && ["/usr/lib", "/lib"].iter().any(|it| image.starts_with(it));
        if image.starts_with('[')
            || SYSTEM_IMAGES.iter().any(|it| image_name.starts_with(it))
            || path.starts_with("library/")
            || path_has(SYSTEM_FILES)
            || (file.is_none() && name_begins(SYSTEM_CRATES))
            || is_libc
            // `#[instrument]` declares such functions within the program's own.
            || name.contains("::__ust_")
        {
            Self::System
        } else if name_begins(RUNTIME_CRATES)
            || path_has(RUNTIME_FOLDERS)
            || (path.contains("/tokio") && path.contains("/src/runtime/"))
        {
            Self::Runtime
        } else if is_installed
            || path_has(LIBRARY_FILES)
            || (file.is_none() && name_begins(LIBRARY_CRATES))
        {
            Self::Library
        } else {
            Self::Program
        }
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Frame {
    pub function: String,
    /// `None` for code that has no name.
    pub owner: Option<Owner>,
    pub file: Option<String>,
    pub line: Option<u32>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Stack {
    /// Leaf first, without the kernel's.
    pub frames: Vec<Frame>,
    pub in_kernel: bool,
    pub in_page_fault: bool,
}

impl Stack {
    fn new(journal: &Journal, locations: &[u32]) -> Self {
        let mut stack = Self::default();
        for id in locations {
            match journal.locations.get(id) {
                Some(location) if location.image == "[kernel]" => {
                    let is_fault = |frame: &SourceFrame| {
                        frame.function.ends_with("page_fault")
                            || frame.function == "handle_mm_fault"
                    };
                    stack.in_kernel = true;
                    stack.in_page_fault |= location.frames.iter().any(is_fault);
                }
                // It only passes calls on to libc.
                Some(location) if location.image.ends_with("/libust_wakes.so") => {}
                Some(location) if !location.frames.is_empty() => {
                    stack.frames.extend(location.frames.iter().map(|frame| Frame {
                        function: frame.function.clone(),
                        owner: Owner::of(&location.image, Some(frame)),
                        file: frame.file.clone(),
                        line: frame.line,
                    }));
                }
                location => {
                    let function = functions(journal, Some(*id)).remove(0).into_owned();
                    let owner = location.and_then(|it| Owner::of(&it.image, None));
                    stack.frames.push(Frame { function, owner, file: None, line: None });
                }
            }
        }
        stack
    }

    /// The frames to name, innermost first: the program's, or else those of its libraries. They end
    /// where the task does, since all tasks have the same frames beyond.
    pub fn own_frames(&self) -> impl Iterator<Item = &Frame> {
        let owners = Vec::from_iter(self.frames.iter().map(|frame| frame.owner));
        Vec::from_iter(own_indices(&owners).map(|index| &self.frames[index])).into_iter()
    }

    pub fn has_program_frames(&self) -> bool {
        self.own_frames().any(|frame| frame.owner == Some(Owner::Program))
    }

    /// Whether it is of a job in tokio's pool for blocking work, whose threads are named like the
    /// workers. A worker is itself such a job, and has its scheduler's frames besides.
    pub fn is_in_blocking_job(&self) -> bool {
        let has = |function: &str, folder: &str| {
            self.frames.iter().any(|frame| {
                frame.function.contains(function)
                    || frame.file.as_ref().is_some_and(|file| file.contains(folder))
            })
        };
        has("tokio::runtime::blocking::", "/src/runtime/blocking/")
            && !has("tokio::runtime::scheduler::", "/src/runtime/scheduler/")
    }

    /// Whose code has called into the system. `None` if it has no name.
    pub fn caller(&self) -> Option<Owner> {
        self.frames.iter().map(|frame| frame.owner).find(|&owner| owner != Some(Owner::System))?
    }
}

/// The indices of [`Stack::own_frames`], among frames that have these owners.
pub(crate) fn own_indices(owners: &[Option<Owner>]) -> impl Iterator<Item = usize> {
    let from_user = (0..owners.len()).skip_while(|&index| owners[index] < Some(Owner::Library));
    let task = from_user.take_while(|&index| owners[index] != Some(Owner::Runtime));
    let best = task.clone().filter_map(|index| owners[index]).max();
    task.filter(move |&index| owners[index] == best)
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub(crate) struct StackId(u32);

/// Keeps each stack once, and names it when it is first asked for.
#[derive(Default)]
pub(crate) struct Stacks {
    ids: HashMap<Locations, StackId>,
    all: Vec<(Locations, OnceCell<Rc<Stack>>)>,
}

/// A trace, and ids of its locations.
type Locations = (usize, Rc<[u32]>);

impl Stacks {
    pub fn intern(&mut self, event: &Event) -> StackId {
        *self.ids.entry((event.trace, stack_of(event).collect())).or_insert_with_key(|locations| {
            self.all.push((locations.clone(), OnceCell::new()));
            StackId(self.all.len() as u32 - 1)
        })
    }

    pub fn get(&self, catalog: &Catalog, id: StackId) -> &Rc<Stack> {
        let ((trace, locations), named) = &self.all[id.0 as usize];
        named.get_or_init(|| Stack::new(&catalog.journals()[*trace], locations).into())
    }
}
