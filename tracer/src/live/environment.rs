//! The traces that a new process, or a new copy of the tracer, joins by itself.

use std::ffi::{CStr, CString};
use std::fs::{self, File, OpenOptions};
use std::os::fd::{AsRawFd, IntoRawFd};
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::os::unix::fs::FileExt;

use ust_abi::inbox::{self, Inbox, SocketPath};
use ust_abi::segment::{self, BASE_BYTES, Base, Identity, Version};
use ust_abi::spec::{self, Action, Flag, Mode, Rule, Settings, Shape, Spec, State};
use ust_abi::{host, limits, pattern};
use zerocopy::{FromZeros, IntoBytes};

use super::arch;
use super::os::{self, Descriptor, Mapping};

/// `siblings` says whether another copy of the tracer may have been loaded before this one.
pub fn traces(siblings: bool) -> Vec<Spec> {
    let mut specs = if siblings { of_siblings() } else { Vec::new() };
    let launched = os::variable(inbox::SPECS_VARIABLE).unwrap_or_default();
    let launched = launched
        .split(|&byte| byte == b':')
        .filter_map(|digits| Spec::decode(&inbox::unhex(digits)?));
    for spec in launched.chain(invited()).chain(automatic()) {
        if specs.iter().all(|known| known.name != spec.name) {
            specs.push(spec);
        }
    }
    specs
}

/// Those of `record -a`. While there is none, this costs one failed `open`.
fn invited() -> Vec<Spec> {
    let path = CString::new(inbox::invitations_folder(os::uid())).ok().filter(|_| !os::is_setuid());
    let Some(folder) = path.and_then(|path| Descriptor::open_folder(&path)) else {
        return Vec::new();
    };
    let read = |name: &CStr| {
        let file = folder.open_within(name)?;
        let len = file.len_if_private().filter(|&len| len <= limits::SPEC_BYTES);
        let mut bytes = vec![0; len.unwrap_or(0)];
        let filled = file.read(0, &mut bytes);
        file.close();
        filled.and_then(|()| Spec::decode(&bytes))
    };
    let mut buffer = vec![0; 4096];
    // A name that begins with a dot is of a file that is still being written.
    let names = folder.list(0, &mut buffer).filter(|(name, _)| !name.to_bytes().starts_with(b"."));
    let specs = folder.len_if_private().map(|_| names.filter_map(|(name, _)| read(name)).collect());
    folder.close();
    specs.unwrap_or_default()
}

fn of_siblings() -> Vec<Spec> {
    let mut specs: Vec<Spec> = Vec::new();
    // `/proc/self` is empty once the main thread has exited.
    for entry in fs::read_dir("/proc/thread-self/fd").into_iter().flatten().flatten() {
        let target = fs::read_link(entry.path()).unwrap_or_default();
        if segment::is_named(target.as_os_str().as_bytes(), segment::NAME) {
            for spec in running_in(&entry.path()).into_iter().flatten() {
                if specs.iter().all(|known| known.name != spec.name) {
                    specs.push(spec);
                }
            }
        }
    }
    specs
}

fn running_in(path: &std::path::Path) -> Option<Vec<Spec>> {
    let file = OpenOptions::new().read(true).write(true).open(path).ok()?;
    let specs = running_specs(&file);
    // In a debug build, dropping a `File` aborts if seccomp answers `fcntl` with `EBADF`.
    os::close(file.into_raw_fd());
    specs
}

fn running_specs(file: &File) -> Option<Vec<Spec>> {
    let mut identity = Identity::new_zeroed();
    // Not `read_exact_at`, which would retry for ever if seccomp answered with `EINTR`.
    file.read_at(identity.as_mut_bytes(), 0).ok().filter(|&len| len == size_of::<Identity>())?;
    let known =
        identity.magic == segment::MAGIC && Version::from_number(identity.abi_version).is_some();
    if !known || identity.pid != os::pid() || file.metadata().ok()?.len() < BASE_BYTES as u64 {
        return None;
    }
    let mapping = Mapping::shared(file.as_raw_fd(), 0, BASE_BYTES)?;
    // SAFETY: the mapping is the front of a segment, and the specs are copies that outlive it.
    let specs: Vec<_> = unsafe {
        let specs = (0..limits::TRACES)
            .filter_map(|slot| Base::at(mapping.start.as_ptr()).spec(slot))
            .collect();
        mapping.unmap();
        specs
    };
    // Each copy of the tracer dumps only its own rings.
    let is_shared = |it: &Settings| it.state() == State::Running && !it.has(Flag::Own);
    Some(specs.into_iter().filter(|spec| is_shared(&spec.settings)).collect())
}

/// The settings of a trace that the program begins by itself, now.
pub fn settings_from_now() -> Settings {
    let (anchor, wall_ns) = (arch::anchor(), os::clock_ns(libc::CLOCK_REALTIME));
    let unique =
        u128::from(os::pid()) << 96 | u128::from(anchor.ns as u32) << 64 | u128::from(wall_ns);
    let mut settings = Settings::new(unique.to_le_bytes(), host::cpus());
    (settings.anchor, settings.epoch_offset_ns) = (anchor, wall_ns.wrapping_sub(anchor.ns) as i64);
    settings.set_clock(host::best_clock());
    settings
}

/// The patterns of the markers that `UST_STATE` makes state markers.
pub fn state_markers() -> Vec<String> {
    pattern::list(&String::from_utf8_lossy(&os::variable(c"UST_STATE").unwrap_or_default()))
        .collect()
}

/// The trace that `UST_TRACE` and `UST_AUTOPROBE` ask for.
fn automatic() -> Option<Spec> {
    let (started, autoprobe) = (os::switch(c"UST_TRACE"), os::switch(c"UST_AUTOPROBE"));
    if !started && !autoprobe {
        return None;
    }
    let mut settings = settings_from_now();
    settings.set_mode(if os::switch(c"UST_OVERWRITE") { Mode::Overwrite } else { Mode::Discard });
    settings.set_state(if started { State::Running } else { State::Declared });
    settings.lanes[0] = shape(settings.lanes[0]);
    let socket = os::variable(c"UST_DAEMON_SOCKET")
        .map(|socket| inbox::socket_name(&std::ffi::OsString::from_vec(socket)));
    settings.give_to_daemon(Inbox::of_daemon(os::uid(), socket.as_deref()));
    let rules = autoprobe.then(|| Rule::new(Action::Enable, spec::AUTOPROBE)).into_iter().collect();
    let inbox_path = socket.and_then(SocketPath::new);
    Some(Spec {
        settings,
        name: spec::DEFAULT_NAME.to_owned(),
        rules,
        inbox_path,
        ..Spec::default()
    })
}

/// A value that makes no sense leaves the default, since there is nobody to tell.
fn shape(default: Shape) -> Shape {
    let number = |name: &CStr| host::parse_size(str::from_utf8(&os::variable(name)?).ok()?);
    default.with(number(c"UST_SUBBUF_SIZE"), number(c"UST_SUBBUF_NUM")).unwrap_or(default)
}

/// Which markers `UST_AUTOPROBE` chooses.
pub enum Autoprobe {
    All,
    Matching(Box<libc::regex_t>),
}

// SAFETY: a compiled expression belongs to no thread.
unsafe impl Send for Autoprobe {}

impl Autoprobe {
    pub fn from_environment() -> Option<Self> {
        let value = os::variable(c"UST_AUTOPROBE").filter(|value| value != b"0")?;
        let Some(expression) = value.strip_prefix(b"/") else { return Some(Self::All) };
        let expression = CString::new(expression).ok()?;
        // SAFETY: zeros are valid for the structure, which is kept only if `regcomp` fills it.
        let mut compiled = Box::new(unsafe { std::mem::zeroed() });
        let flags = libc::REG_EXTENDED | libc::REG_NOSUB;
        // SAFETY: the structure is alive, and the expression is a C string.
        let status = unsafe { libc::regcomp(&mut *compiled, expression.as_ptr(), flags) };
        (status == 0).then(|| Self::Matching(compiled))
    }

    /// The expression may match `channel/event`, or the event's name alone.
    pub fn chooses(&self, name: &str) -> bool {
        let Self::Matching(compiled) = self else { return true };
        let matches = |text: CString| {
            // SAFETY: the expression is compiled, and no positions of matches are asked for.
            unsafe { libc::regexec(&**compiled, text.as_ptr(), 0, std::ptr::null_mut(), 0) == 0 }
        };
        let event = name.split_once('/').map_or(name, |(_, event)| event);
        [name, event].into_iter().flat_map(CString::new).any(matches)
    }
}

impl Drop for Autoprobe {
    fn drop(&mut self) {
        if let Self::Matching(compiled) = self {
            // SAFETY: the expression is compiled, and is not used again.
            unsafe { libc::regfree(&mut **compiled) };
        }
    }
}
