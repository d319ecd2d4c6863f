//! The values of `libbabeltrace2`'s events, and their types in our terms.

use ust_abi::lttng::label_range;
use ust_ctf::{Label, Scalar, Type};

use super::library::{Library, Object, text};

/// The bits of `bt_field_class_type`. A type has those of all the kinds that it is of.
mod kind {
    pub const BOOL: u64 = 1 << 0;
    pub const BIT_ARRAY: u64 = 1 << 1;
    pub const UNSIGNED: u64 = 1 << 3;
    pub const SIGNED: u64 = 1 << 4;
    pub const ENUMERATION: u64 = 1 << 5;
    pub const F32: u64 = 1 << 7;
    pub const F64: u64 = 1 << 8;
    pub const STRING: u64 = 1 << 9;
    pub const STRUCTURE: u64 = 1 << 10;
    pub const ARRAY: u64 = 1 << 11;
    pub const OPTION: u64 = 1 << 16;
    pub const VARIANT: u64 = 1 << 23;
    pub const BLOB: u64 = 1 << 29;
}

#[derive(Clone, Copy)]
pub struct FieldClass<'a> {
    library: &'a Library,
    object: Object,
    kinds: u64,
}

impl<'a> FieldClass<'a> {
    /// # Safety
    /// `object` is a field class that lives for `'a`.
    unsafe fn new(library: &'a Library, object: Object) -> Self {
        // SAFETY: by the contract.
        Self { library, object, kinds: unsafe { (library.field_class_get_type)(object) } }
    }

    /// No other field class of the graph has it.
    pub fn id(self) -> usize {
        self.object.addr()
    }

    fn is(self, kind: u64) -> bool {
        self.kinds & kind != 0
    }

    fn scalar(self) -> Option<Scalar> {
        use Scalar::*;
        if !self.is(kind::UNSIGNED | kind::SIGNED) {
            let others =
                [(kind::BOOL, Bool), (kind::BIT_ARRAY, U64), (kind::F32, F32), (kind::F64, F64)];
            return others.into_iter().find(|it| self.is(it.0)).map(|it| it.1);
        }
        // SAFETY: it is a class of integers.
        let (bits, base) = unsafe {
            let bits = (self.library.field_class_integer_get_field_value_range)(self.object);
            (bits, (self.library.field_class_integer_get_preferred_display_base)(self.object))
        };
        let widest = if base == 16 { Pointer } else { U64 };
        let scalars =
            if self.is(kind::SIGNED) { [I8, I16, I32, I64] } else { [U8, U16, U32, widest] };
        scalars.into_iter().find(|scalar| 8 * scalar.width() as u64 >= bits)
    }

    /// `None` for what holds other fields, unless it is an array of numbers or of strings.
    pub fn our_type(self) -> Option<Type> {
        if self.is(kind::ARRAY) {
            // SAFETY: it is a class of arrays, which holds that of their elements.
            let element = unsafe {
                Self::new(
                    self.library,
                    (self.library.field_class_array_borrow_element_field_class_const)(self.object),
                )
            };
            return element
                .scalar()
                .map(Type::List)
                .or(element.is(kind::STRING).then_some(Type::Texts));
        }
        match self {
            _ if self.is(kind::ENUMERATION) => Some(Type::Enum(self.labels())),
            _ if self.is(kind::STRING) => Some(Type::Text),
            _ if self.is(kind::BLOB) => Some(Type::List(Scalar::U8)),
            _ => self.scalar().map(Type::Scalar),
        }
    }

    fn labels(self) -> Vec<Label> {
        let (Self { library, object, .. }, mut labels) = (self, Vec::new());
        let is_signed = self.is(kind::SIGNED);
        // SAFETY: it is an enumeration, the functions are those for its signedness, and each index is
        // below its count.
        unsafe {
            for at in 0..(library.field_class_enumeration_get_mapping_count)(object) {
                let (mapping, ranges);
                if is_signed {
                    mapping = (library
                        .field_class_enumeration_signed_borrow_mapping_by_index_const)(
                        object, at
                    );
                    ranges = (library.field_class_enumeration_signed_mapping_borrow_ranges_const)(
                        mapping,
                    );
                } else {
                    mapping = (library
                        .field_class_enumeration_unsigned_borrow_mapping_by_index_const)(
                        object, at,
                    );
                    ranges = (library.field_class_enumeration_unsigned_mapping_borrow_ranges_const)(
                        mapping,
                    );
                }
                let name = String::from_utf8_lossy(text((library
                    .field_class_enumeration_mapping_get_label)(
                    mapping
                )));
                for at in 0..(library.integer_range_set_get_range_count)(ranges) {
                    let (first, last) = if is_signed {
                        let range = (library.integer_range_set_signed_borrow_range_by_index_const)(
                            ranges, at,
                        );
                        (
                            (library.integer_range_signed_get_lower)(range) as u64,
                            (library.integer_range_signed_get_upper)(range) as u64,
                        )
                    } else {
                        let range = (library
                            .integer_range_set_unsigned_borrow_range_by_index_const)(
                            ranges, at
                        );
                        (
                            (library.integer_range_unsigned_get_lower)(range),
                            (library.integer_range_unsigned_get_upper)(range),
                        )
                    };
                    labels.extend(label_range(&name, first, last, is_signed));
                }
            }
        }
        labels
    }
}

/// Never an option or a variant: those give way to the field that they hold.
#[derive(Clone, Copy)]
pub struct Field<'a> {
    object: Object,
    pub class: FieldClass<'a>,
}

pub enum Content<'a> {
    Bool(bool),
    Unsigned(u64),
    Signed(i64),
    F32(f32),
    F64(f64),
    Text(&'a [u8]),
    Bytes(&'a [u8]),
    /// See [`Field::elements`].
    Array,
    /// See [`Field::members`].
    Structure,
}

impl<'a> Field<'a> {
    /// `None` for null, and for an option that holds nothing.
    ///
    /// # Safety
    /// `object` is null, or a field that lives for `'a`.
    pub(super) unsafe fn new(library: &'a Library, object: Object) -> Option<Self> {
        // SAFETY: by the contract; and each function is for the field's kind.
        unsafe {
            let class = FieldClass::new(
                library,
                (library.field_borrow_class_const)(Some(object).filter(|it| !it.is_null())?),
            );
            match class {
                _ if class.is(kind::OPTION) => {
                    Self::new(library, (library.field_option_borrow_field_const)(object))
                }
                _ if class.is(kind::VARIANT) => Self::new(
                    library,
                    (library.field_variant_borrow_selected_option_field_const)(object),
                ),
                _ => Some(Self { object, class }),
            }
        }
    }

    pub fn content(self) -> Content<'a> {
        let Self { object, class: class @ FieldClass { library, .. } } = self;
        // SAFETY: each function is for the field's kind, and what it borrows lives as long as the field.
        unsafe {
            match library.field_blob_get_data_const.zip(library.field_blob_get_length) {
                _ if class.is(kind::UNSIGNED) => {
                    Content::Unsigned((library.field_integer_unsigned_get_value)(object))
                }
                _ if class.is(kind::SIGNED) => {
                    Content::Signed((library.field_integer_signed_get_value)(object))
                }
                _ if class.is(kind::STRING) => {
                    Content::Text(text((library.field_string_get_value)(object)))
                }
                _ if class.is(kind::BOOL) => {
                    Content::Bool((library.field_bool_get_value)(object) != 0)
                }
                _ if class.is(kind::BIT_ARRAY) => {
                    Content::Unsigned((library.field_bit_array_get_value_as_integer)(object))
                }
                _ if class.is(kind::F32) => {
                    Content::F32((library.field_real_single_precision_get_value)(object))
                }
                _ if class.is(kind::F64) => {
                    Content::F64((library.field_real_double_precision_get_value)(object))
                }
                _ if class.is(kind::ARRAY) => Content::Array,
                Some((data, len)) if class.is(kind::BLOB) => Content::Bytes(match len(object) {
                    0 => &[],
                    len => std::slice::from_raw_parts(data(object), len as usize),
                }),
                _ => Content::Structure,
            }
        }
    }

    /// None unless it is an array.
    pub fn elements(self) -> impl Iterator<Item = Self> {
        let library = self.class.library;
        // SAFETY: it is an array.
        let len = self
            .class
            .is(kind::ARRAY)
            .then(|| unsafe { (library.field_array_get_length)(self.object) });
        // SAFETY: the index is below its length.
        (0..len.unwrap_or(0)).filter_map(move |at| unsafe {
            Self::new(
                library,
                (library.field_array_borrow_element_field_by_index_const)(self.object, at),
            )
        })
    }

    /// With their names. None unless it is a structure.
    pub fn members(self) -> impl Iterator<Item = (&'a [u8], Self)> + Clone {
        let FieldClass { library, object: class, .. } = self.class;
        // SAFETY: it is a structure.
        let count = self
            .class
            .is(kind::STRUCTURE)
            .then(|| unsafe { (library.field_class_structure_get_member_count)(class) });
        // SAFETY: the index is below its count.
        (0..count.unwrap_or(0)).filter_map(move |at| unsafe {
            let member = (library.field_class_structure_borrow_member_by_index_const)(class, at);
            let field = Self::new(
                library,
                (library.field_structure_borrow_member_field_by_index_const)(self.object, at),
            )?;
            Some((text((library.field_class_structure_member_get_name)(member)), field))
        })
    }
}
