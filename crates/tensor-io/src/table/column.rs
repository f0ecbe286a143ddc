//! The ways to say which column of a table is meant.

/// A column of a [`Table`](crate::Table): its position from 0, or its name, in any case if none matches exactly.
pub trait Column: Sealed {}

pub trait Sealed {
    fn selector(&self) -> Selector<'_>;
}

pub enum Selector<'a> {
    Name(&'a str),
    Position(usize),
}

impl Column for usize {}
impl Column for str {}
impl Column for String {}
impl<T: Column + ?Sized> Column for &T {}

impl Sealed for usize {
    fn selector(&self) -> Selector<'_> {
        Selector::Position(*self)
    }
}

impl Sealed for str {
    fn selector(&self) -> Selector<'_> {
        Selector::Name(self)
    }
}

impl Sealed for String {
    fn selector(&self) -> Selector<'_> {
        Selector::Name(self)
    }
}

impl<T: Sealed + ?Sized> Sealed for &T {
    fn selector(&self) -> Selector<'_> {
        T::selector(self)
    }
}
