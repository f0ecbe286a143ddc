//! The values of GGUF's metadata, and how each is stored.

use std::fmt;
use std::io::Write;

use tensor_core::Result;
use tensor_core::internal::{bail, ensure};

use super::header::Fields;
use crate::{host, limits};

/// A type that a file can hold. `depth` counts the arrays around it.
pub(super) trait Stored: Sized {
    /// The fewest bytes that one takes.
    const LEAST_BYTES: u64;

    fn read(fields: &mut Fields<'_>, depth: usize) -> Result<Self>;

    fn write(&self, sink: &mut dyn Write, depth: usize) -> Result<()>;
}

macro_rules! stored_numbers {
    ($($Number:ty),+) => {$(
        impl Stored for $Number {
            const LEAST_BYTES: u64 = size_of::<Self>() as u64;

            fn read(fields: &mut Fields<'_>, _: usize) -> Result<Self> {
                fields.bytes().map(Self::from_le_bytes)
            }

            fn write(&self, sink: &mut dyn Write, _: usize) -> Result<()> {
                Ok(sink.write_all(&self.to_le_bytes())?)
            }
        }
    )+};
}

stored_numbers!(u8, i8, u16, i16, u32, i32, u64, i64, f32, f64);

impl Stored for bool {
    const LEAST_BYTES: u64 = 1;

    fn read(fields: &mut Fields<'_>, _: usize) -> Result<Self> {
        Ok(fields.next::<u8>()? != 0)
    }

    fn write(&self, sink: &mut dyn Write, depth: usize) -> Result<()> {
        u8::from(*self).write(sink, depth)
    }
}

impl Stored for String {
    const LEAST_BYTES: u64 = 8;

    fn read(fields: &mut Fields<'_>, _: usize) -> Result<Self> {
        fields.string()
    }

    fn write(&self, sink: &mut dyn Write, depth: usize) -> Result<()> {
        (self.len() as u64).write(sink, depth)?;
        Ok(sink.write_all(self.as_bytes())?)
    }
}

fn read_items<T: Stored>(fields: &mut Fields<'_>, depth: usize) -> Result<Vec<T>> {
    // The items grow as they come, since nested arrays could each claim the rest of the file.
    let mut items = Vec::new();
    for _ in 0..fields.count(T::LEAST_BYTES)? {
        host::push(&mut items, T::read(fields, depth + 1)?)?;
    }
    items.shrink_to_fit();
    Ok(items)
}

fn write_items<T: Stored>(code: u32, items: &[T], sink: &mut dyn Write, depth: usize) -> Result<()> {
    code.write(sink, depth)?;
    (items.len() as u64).write(sink, depth)?;
    items.iter().try_for_each(|item| item.write(sink, depth + 1))
}

fn check_depth(depth: usize) -> Result<()> {
    ensure!(depth < limits::NESTING, Format, "arrays are nested over the limit of {}", limits::NESTING);
    Ok(())
}

/// The first few items, and their number.
fn show_items<T>(
    f: &mut fmt::Formatter<'_>,
    items: &[T],
    show: impl Fn(&T, &mut fmt::Formatter<'_>) -> fmt::Result,
) -> fmt::Result {
    const SHOWN: usize = 8;
    let mut list = f.debug_list();
    list.entries(items.iter().take(SHOWN).map(|item| fmt::from_fn(|f| show(item, f))));
    if items.len() > SHOWN {
        list.entry(&format_args!("and {} more", items.len() - SHOWN));
    }
    list.finish()
}

macro_rules! values {
    ($($code:literal $Variant:ident($Type:ty) $show:path,)+) => {
        /// A value in a GGUF file's metadata. Each of the Rust types converts into one, and so does a `Vec` of them.
        ///
        /// It is displayed with only the first few items of an array.
        #[derive(Clone, Debug, PartialEq)]
        #[non_exhaustive]
        pub enum GgufValue {
            $(#[doc = concat!("One `", stringify!($Type), "`.")] $Variant($Type),)+
        }

        /// An array in a GGUF file's metadata. Its items have one type, but arrays within it may differ in theirs.
        #[derive(Clone, Debug, PartialEq)]
        #[non_exhaustive]
        pub enum GgufArray {
            $(#[doc = concat!("Of `", stringify!($Type), "`.")] $Variant(Vec<$Type>),)+
        }

        $(
            impl From<$Type> for GgufValue {
                fn from(value: $Type) -> GgufValue {
                    GgufValue::$Variant(value)
                }
            }

            impl From<Vec<$Type>> for GgufValue {
                fn from(items: Vec<$Type>) -> GgufValue {
                    GgufValue::Array(GgufArray::$Variant(items))
                }
            }
        )+

        impl Stored for GgufValue {
            const LEAST_BYTES: u64 = 5;

            fn read(fields: &mut Fields<'_>, depth: usize) -> Result<Self> {
                match fields.next::<u32>()? {
                    $($code => Stored::read(fields, depth).map(GgufValue::$Variant),)+
                    code => bail!(Format, "unknown type of value {code}"),
                }
            }

            fn write(&self, sink: &mut dyn Write, depth: usize) -> Result<()> {
                match self {
                    $(GgufValue::$Variant(value) => {
                        u32::write(&$code, sink, depth)?;
                        value.write(sink, depth)
                    })+
                }
            }
        }

        impl Stored for GgufArray {
            const LEAST_BYTES: u64 = 12;

            fn read(fields: &mut Fields<'_>, depth: usize) -> Result<Self> {
                check_depth(depth)?;
                match fields.next::<u32>()? {
                    $($code => read_items(fields, depth).map(GgufArray::$Variant),)+
                    code => bail!(Format, "unknown type of value {code}"),
                }
            }

            fn write(&self, sink: &mut dyn Write, depth: usize) -> Result<()> {
                check_depth(depth)?;
                match self {
                    $(GgufArray::$Variant(items) => write_items($code, items, sink, depth),)+
                }
            }
        }

        impl fmt::Display for GgufValue {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                match self {
                    $(GgufValue::$Variant(value) => $show(value, f),)+
                }
            }
        }

        impl fmt::Display for GgufArray {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                match self {
                    $(GgufArray::$Variant(items) => show_items(f, items, $show),)+
                }
            }
        }
    };
}

values! {
    0 U8(u8) fmt::Debug::fmt,
    1 I8(i8) fmt::Debug::fmt,
    2 U16(u16) fmt::Debug::fmt,
    3 I16(i16) fmt::Debug::fmt,
    4 U32(u32) fmt::Debug::fmt,
    5 I32(i32) fmt::Debug::fmt,
    6 F32(f32) fmt::Debug::fmt,
    7 Bool(bool) fmt::Debug::fmt,
    8 String(String) fmt::Debug::fmt,
    9 Array(GgufArray) fmt::Display::fmt,
    10 U64(u64) fmt::Debug::fmt,
    11 I64(i64) fmt::Debug::fmt,
    12 F64(f64) fmt::Debug::fmt,
}

impl From<&str> for GgufValue {
    fn from(text: &str) -> GgufValue {
        GgufValue::String(text.into())
    }
}

impl GgufValue {
    /// An integer of any width, unless it is negative.
    pub fn as_u64(&self) -> Option<u64> {
        match *self {
            GgufValue::U8(number) => Some(number.into()),
            GgufValue::U16(number) => Some(number.into()),
            GgufValue::U32(number) => Some(number.into()),
            GgufValue::U64(number) => Some(number),
            GgufValue::I8(number) => number.try_into().ok(),
            GgufValue::I16(number) => number.try_into().ok(),
            GgufValue::I32(number) => number.try_into().ok(),
            GgufValue::I64(number) => number.try_into().ok(),
            _ => None,
        }
    }

    /// The text, if it is a string.
    pub fn as_str(&self) -> Option<&str> {
        if let GgufValue::String(text) = self { Some(text) } else { None }
    }
}
