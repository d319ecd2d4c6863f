//! Reads CTF with `libbabeltrace2`: a source for each trace, a muxer that puts their messages in time
//! order, and a sink. The graph is made once in a process, and its parts are never freed.

mod field;
mod library;
mod message;

use std::collections::BTreeMap;
use std::ffi::{CStr, CString, c_int, c_void};
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;
use std::ptr::{null, null_mut};

use anyhow::{Context, Result, ensure};

pub use self::field::{Content, Field};
use self::library::{AGAIN, END, ERROR, Library, OK, Object, Status, text};
pub use self::message::{Event, Message, Trace};

const NO_LOGGING: c_int = 0xff;

type Visit<'a> = &'a mut dyn FnMut(Message<'_>) -> Result<()>;

struct Sink<'a> {
    library: &'a Library,
    visit: Visit<'a>,
    outcome: Result<()>,
}

/// Gives `visit` the messages of the traces in `folders`. The outer error is that of `visit` or of
/// opening the traces, and the inner one says why the reading ended early.
pub fn read(folders: &[PathBuf], visit: Visit<'_>) -> Result<Result<()>> {
    let library = &Library::load()?;
    let (ctf, utils) = (plugin(library, c"ctf")?, plugin(library, c"utils")?);
    let mut sink = Sink { library, visit, outcome: Ok(()) };
    // SAFETY: each object comes from the library and is checked before it is used. A muxer adds an
    // input port whenever one is connected. `sink` outlives the run.
    let status = unsafe {
        let reading =
            (library.plugin_borrow_source_component_class_by_name_const)(ctf, c"fs".as_ptr());
        let muxing =
            (library.plugin_borrow_filter_component_class_by_name_const)(utils, c"muxer".as_ptr());
        let graph = (library.graph_create)((library.get_maximal_mip_version)());
        ensure!(
            ![reading, muxing, graph].contains(&null()),
            "libbabeltrace2 lacks ctf.fs or utils.muxer"
        );
        let (mut muxer, mut end, mut ports) = (null(), null(), 0..);
        library.check((library.graph_add_filter_component)(
            graph,
            muxing,
            c"muxer".as_ptr(),
            null(),
            NO_LOGGING,
            &mut muxer,
        ))?;
        for (number, chunks) in group(library, reading, folders)?.into_iter().enumerate() {
            let (parameters, mut inputs, mut source) =
                ((library.value_map_create)(), null(), null());
            library.check((library.value_map_insert_empty_array_entry)(
                parameters,
                c"inputs".as_ptr(),
                &mut inputs,
            ))?;
            for chunk in &chunks {
                library
                    .check((library.value_array_append_string_element)(inputs, chunk.as_ptr()))?;
            }
            let name = CString::new(format!("trace-{number}"))?;
            let added = (library.graph_add_source_component)(
                graph,
                reading,
                name.as_ptr(),
                parameters,
                NO_LOGGING,
                &mut source,
            );
            library.check(added).with_context(|| format!("cannot read {:?}", chunks[0]))?;
            for (stream, port) in
                (0..(library.component_source_get_output_port_count)(source)).zip(&mut ports)
            {
                let from =
                    (library.component_source_borrow_output_port_by_index_const)(source, stream);
                let to = (library.component_filter_borrow_input_port_by_index_const)(muxer, port);
                library.check((library.graph_connect_ports)(graph, from, to, null_mut()))?;
            }
        }
        let data = (&raw mut sink).cast();
        library.check((library.graph_add_simple_sink_component)(
            graph,
            c"sink".as_ptr(),
            null(),
            consume,
            null(),
            data,
            &mut end,
        ))?;
        let from = (library.component_filter_borrow_output_port_by_index_const)(muxer, 0);
        let to = (library.component_sink_borrow_input_port_by_index_const)(end, 0);
        library.check((library.graph_connect_ports)(graph, from, to, null_mut()))?;
        std::iter::repeat_with(|| (library.graph_run)(graph)).find(|&status| status != AGAIN)
    };
    sink.outcome.map(|()| library.check(status.unwrap_or(OK)))
}

fn plugin(library: &Library, name: &CStr) -> Result<Object> {
    let mut plugin = null();
    // SAFETY: the name is a C string. The flags have it look in all the usual places.
    let status = unsafe { (library.plugin_find)(name.as_ptr(), 1, 1, 1, 1, 0, &mut plugin) };
    ensure!(
        status == OK,
        "libbabeltrace2 lacks its plugin {name:?}; install the package babeltrace2"
    );
    Ok(plugin)
}

/// The folders of each trace. One that LTTng has rotated has several, which are read as one, or
/// else its counts of lost events would begin anew in each.
///
/// # Safety
/// `reading` is the component class `ctf.fs`.
unsafe fn group(
    library: &Library,
    reading: Object,
    folders: &[PathBuf],
) -> Result<Vec<Vec<CString>>> {
    const MAP: c_int = 1 << 8;
    let mut groups = BTreeMap::<_, Vec<_>>::new();
    for folder in folders {
        let path = CString::new(folder.as_os_str().as_bytes())?;
        // SAFETY: the query's parameters and its answer are as `babeltrace2-query-babeltrace.support-info(7)` says.
        let group = unsafe {
            let (parameters, mut answer) = ((library.value_map_create)(), null());
            for (key, value) in [(c"type", c"directory"), (c"input", &path)] {
                library.check((library.value_map_insert_string_entry)(
                    parameters,
                    key.as_ptr(),
                    value.as_ptr(),
                ))?;
            }
            let query = (library.query_executor_create)(
                reading,
                c"babeltrace.support-info".as_ptr(),
                parameters,
            );
            let status = (library.query_executor_query)(query, &mut answer);
            library
                .check(status)
                .with_context(|| format!("cannot read the metadata in {folder:?}"))?;
            let is_map = (library.value_get_type)(answer) == MAP;
            let group = is_map
                .then(|| (library.value_map_borrow_entry_value_const)(answer, c"group".as_ptr()));
            group
                .filter(|group| !group.is_null())
                .map(|group| text((library.value_string_get)(group)))
        };
        groups.entry(group.ok_or(folder)).or_default().push(path);
    }
    Ok(groups.into_values().collect())
}

unsafe extern "C" fn consume(iterator: Object, data: *mut c_void) -> Status {
    // SAFETY: `read` has given this pointer, and does not touch the sink while the graph runs.
    let Sink { library, visit, outcome } = unsafe { &mut *data.cast::<Sink<'_>>() };
    let (mut messages, mut count) = (null(), 0);
    // SAFETY: the iterator is the sink's. On success it gives `count` messages, each of which is ours
    // until we put it.
    unsafe {
        match (library.message_iterator_next)(iterator, &mut messages, &mut count) {
            OK => {}
            status @ (END | AGAIN) => return status,
            _ => return ERROR,
        }
        for &message in std::slice::from_raw_parts(messages, count as usize) {
            if let (Ok(()), Some(message)) = (&outcome, Message::new(library, message)) {
                *outcome = visit(message);
            }
            (library.message_put_ref)(message);
        }
    }
    if outcome.is_ok() { OK } else { END }
}
