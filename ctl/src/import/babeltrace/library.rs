//! The functions of `libbabeltrace2`. It is loaded at run time, so only `import` needs it.

use std::ffi::{c_char, c_int, c_void};

use anyhow::{Context, Result};

/// Any of the library's objects.
pub type Object = *const c_void;
pub type Status = c_int;
pub type Consume = unsafe extern "C" fn(iterator: Object, data: *mut c_void) -> Status;
type Name = *const c_char;
type Flag = c_int;

pub const OK: Status = 0;
pub const END: Status = 1;
pub const ERROR: Status = -1;
pub const AGAIN: Status = 11;

macro_rules! library {
    ($($name:ident($($argument:ty),*) $(-> $result:ty)?;)* @since 2.1: $($new:ident($new_argument:ty) -> $new_result:ty;)*) => {
        pub struct Library {
            $(pub $name: unsafe extern "C" fn($($argument),*) $(-> $result)?,)*
            $(pub $new: Option<unsafe extern "C" fn($new_argument) -> $new_result>,)*
        }

        impl Library {
            fn bind(file: &'static libloading::Library) -> Result<Self, libloading::Error> {
                // SAFETY: each type is that of the function in the library's headers, and the
                // library stays loaded.
                unsafe {
                    Ok(Self {
                        $($name: *file.get(concat!("bt_", stringify!($name)).as_bytes())?,)*
                        $($new: file.get(concat!("bt_", stringify!($new)).as_bytes()).ok().map(|it| *it),)*
                    })
                }
            }
        }
    };
}

library! {
    get_maximal_mip_version() -> u64;
    current_thread_take_error() -> Object;
    error_get_cause_count(Object) -> u64;
    error_borrow_cause_by_index(Object, u64) -> Object;
    error_cause_get_message(Object) -> Name;

    plugin_find(Name, Flag, Flag, Flag, Flag, Flag, *mut Object) -> Status;
    plugin_borrow_source_component_class_by_name_const(Object, Name) -> Object;
    plugin_borrow_filter_component_class_by_name_const(Object, Name) -> Object;
    query_executor_create(Object, Name, Object) -> Object;
    query_executor_query(Object, *mut Object) -> Status;

    value_get_type(Object) -> c_int;
    value_map_create() -> Object;
    value_map_insert_string_entry(Object, Name, Name) -> Status;
    value_map_insert_empty_array_entry(Object, Name, *mut Object) -> Status;
    value_map_borrow_entry_value_const(Object, Name) -> Object;
    value_array_append_string_element(Object, Name) -> Status;
    value_integer_signed_get(Object) -> i64;
    value_string_get(Object) -> Name;

    graph_create(u64) -> Object;
    graph_add_source_component(Object, Object, Name, Object, c_int, *mut Object) -> Status;
    graph_add_filter_component(Object, Object, Name, Object, c_int, *mut Object) -> Status;
    graph_add_simple_sink_component(Object, Name, Object, Consume, Object, *mut c_void, *mut Object) -> Status;
    graph_connect_ports(Object, Object, Object, *mut Object) -> Status;
    graph_run(Object) -> Status;
    component_source_get_output_port_count(Object) -> u64;
    component_source_borrow_output_port_by_index_const(Object, u64) -> Object;
    component_filter_borrow_input_port_by_index_const(Object, u64) -> Object;
    component_filter_borrow_output_port_by_index_const(Object, u64) -> Object;
    component_sink_borrow_input_port_by_index_const(Object, u64) -> Object;

    message_iterator_next(Object, *mut *const Object, *mut u64) -> Status;
    message_put_ref(Object);
    message_get_type(Object) -> c_int;
    message_stream_beginning_borrow_stream_const(Object) -> Object;
    message_event_borrow_event_const(Object) -> Object;
    message_event_borrow_stream_class_default_clock_class_const(Object) -> Object;
    message_event_borrow_default_clock_snapshot_const(Object) -> Object;
    message_discarded_events_borrow_stream_const(Object) -> Object;
    message_discarded_events_get_count(Object, *mut u64) -> Flag;
    message_discarded_events_borrow_beginning_default_clock_snapshot_const(Object) -> Object;
    message_discarded_events_borrow_end_default_clock_snapshot_const(Object) -> Object;
    message_discarded_packets_borrow_stream_const(Object) -> Object;
    message_discarded_packets_get_count(Object, *mut u64) -> Flag;
    clock_snapshot_get_ns_from_origin(Object, *mut i64) -> Status;

    stream_borrow_trace_const(Object) -> Object;
    stream_borrow_class_const(Object) -> Object;
    stream_class_supports_packets(Object) -> Flag;
    stream_class_discarded_events_have_default_clock_snapshots(Object) -> Flag;
    trace_borrow_environment_entry_value_by_name_const(Object, Name) -> Object;
    packet_borrow_context_field_const(Object) -> Object;
    event_borrow_class_const(Object) -> Object;
    event_borrow_stream_const(Object) -> Object;
    event_borrow_packet_const(Object) -> Object;
    event_borrow_common_context_field_const(Object) -> Object;
    event_borrow_specific_context_field_const(Object) -> Object;
    event_borrow_payload_field_const(Object) -> Object;
    event_class_get_name(Object) -> Name;
    event_class_get_log_level(Object, *mut c_int) -> Flag;

    field_borrow_class_const(Object) -> Object;
    field_bool_get_value(Object) -> Flag;
    field_bit_array_get_value_as_integer(Object) -> u64;
    field_integer_unsigned_get_value(Object) -> u64;
    field_integer_signed_get_value(Object) -> i64;
    field_real_single_precision_get_value(Object) -> f32;
    field_real_double_precision_get_value(Object) -> f64;
    field_string_get_value(Object) -> Name;
    field_array_get_length(Object) -> u64;
    field_array_borrow_element_field_by_index_const(Object, u64) -> Object;
    field_structure_borrow_member_field_by_index_const(Object, u64) -> Object;
    field_option_borrow_field_const(Object) -> Object;
    field_variant_borrow_selected_option_field_const(Object) -> Object;

    field_class_get_type(Object) -> u64;
    field_class_integer_get_field_value_range(Object) -> u64;
    field_class_integer_get_preferred_display_base(Object) -> c_int;
    field_class_array_borrow_element_field_class_const(Object) -> Object;
    field_class_structure_get_member_count(Object) -> u64;
    field_class_structure_borrow_member_by_index_const(Object, u64) -> Object;
    field_class_structure_member_get_name(Object) -> Name;
    field_class_enumeration_get_mapping_count(Object) -> u64;
    field_class_enumeration_mapping_get_label(Object) -> Name;
    field_class_enumeration_unsigned_borrow_mapping_by_index_const(Object, u64) -> Object;
    field_class_enumeration_signed_borrow_mapping_by_index_const(Object, u64) -> Object;
    field_class_enumeration_unsigned_mapping_borrow_ranges_const(Object) -> Object;
    field_class_enumeration_signed_mapping_borrow_ranges_const(Object) -> Object;
    integer_range_set_get_range_count(Object) -> u64;
    integer_range_set_unsigned_borrow_range_by_index_const(Object, u64) -> Object;
    integer_range_set_signed_borrow_range_by_index_const(Object, u64) -> Object;
    integer_range_unsigned_get_lower(Object) -> u64;
    integer_range_unsigned_get_upper(Object) -> u64;
    integer_range_signed_get_lower(Object) -> i64;
    integer_range_signed_get_upper(Object) -> i64;

    @since 2.1:
    field_blob_get_data_const(Object) -> *const u8;
    field_blob_get_length(Object) -> u64;
}

impl Library {
    pub fn load() -> Result<Self> {
        const FILE: &str = "libbabeltrace2.so.0";
        // SAFETY: its constructors only set up its own state.
        let file = unsafe { libloading::Library::new(FILE) };
        let file = file.context("import needs libbabeltrace2; install the package babeltrace2")?;
        Self::bind(Box::leak(Box::new(file))).with_context(|| format!("cannot use {FILE}"))
    }

    /// Why the last call has failed: the innermost cause, and the next that names a file.
    pub fn take_error(&self) -> anyhow::Error {
        // SAFETY: the error is ours and is never freed, and each index is below its count.
        let causes = unsafe {
            let error = (self.current_thread_take_error)();
            let count = if error.is_null() { 0 } else { (self.error_get_cause_count)(error) };
            let causes = (0..count).map(|at| (self.error_borrow_cause_by_index)(error, at));
            Vec::from_iter(causes.map(|cause| text((self.error_cause_get_message)(cause))))
        };
        let named = causes.iter().position(|cause| cause.contains(&b'/')).filter(|&at| at > 0);
        let told = causes.first().into_iter().chain(named.map(|at| &causes[at]));
        let told = Vec::from_iter(told.map(|cause| String::from_utf8_lossy(cause)));
        anyhow::anyhow!("libbabeltrace2 says: {}", told.join("; "))
    }

    pub fn check(&self, status: Status) -> Result<()> {
        if status == OK { Ok(()) } else { Err(self.take_error()) }
    }
}

/// # Safety
/// `name` is null, or a C string that lasts for `'a`.
pub unsafe fn text<'a>(name: Name) -> &'a [u8] {
    // SAFETY: by the contract.
    if name.is_null() { &[] } else { unsafe { std::ffi::CStr::from_ptr(name) }.to_bytes() }
}
