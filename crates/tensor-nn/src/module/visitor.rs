//! The walk over a module's fields, and how the leaves and the standard containers take part in it.

use std::collections::{BTreeMap, HashSet};
use std::fmt::Display;
use std::sync::Arc;

use super::slot::Slot;
use super::{Buffer, Mode, Module, Param, RandomStream};

/// Collects what a module holds, by dotted path. See [`Module::visit`].
#[derive(Debug)]
pub struct Visitor<'a> {
    path: String,
    depth: usize,
    /// Whether the walk began at a list or a tuple, which a caller may have put together in any order.
    began_at_list: bool,
    pub(super) entries: Vec<Entry<'a>>,
}

#[derive(Debug)]
pub(super) struct Entry<'a> {
    pub path: String,
    pub depth: usize,
    pub item: Item<'a>,
}

#[derive(Debug)]
pub(super) enum Item<'a> {
    /// The start of a field, with its type's name. The deeper entries that follow are inside it.
    Child(&'static str),
    Param(&'a Param),
    Buffer(&'a Buffer),
    Mode(&'a Mode),
    Stream(&'a RandomStream),
}

impl<'a> Visitor<'a> {
    /// Visits a field, whose entries get `name` and a dot in front.
    pub fn child(&mut self, name: impl Display, module: &'a (impl Module + ?Sized)) {
        let outer = self.enter(&name, module.type_name());
        module.visit(self);
        self.path.truncate(outer);
        self.depth -= 1;
    }

    fn item(&mut self, position: usize, module: &'a impl Module) {
        self.began_at_list |= self.depth == 0;
        self.child(position, module);
    }

    /// Returns the length of the path outside.
    fn enter(&mut self, name: &dyn Display, type_name: &'static str) -> usize {
        let outer = self.path.len();
        self.path = joined(&self.path, name);
        self.depth += 1;
        self.push(Item::Child(type_name));
        outer
    }

    fn push(&mut self, item: Item<'a>) {
        self.entries.push(Entry { path: self.path.clone(), depth: self.depth, item });
    }

    pub(super) fn over(module: &'a (impl Module + ?Sized)) -> Visitor<'a> {
        let mut visitor = Visitor { path: String::new(), depth: 0, began_at_list: false, entries: Vec::new() };
        module.visit(&mut visitor);
        visitor
    }

    /// Parameters and buffers. A tied one comes under each of its names.
    pub(super) fn slots(&self) -> impl Iterator<Item = (&str, &Slot)> {
        self.entries.iter().filter_map(|entry| match entry.item {
            Item::Param(Param(slot)) => Some((entry.path.as_str(), &***slot)),
            Item::Buffer(Buffer(slot)) => Some((entry.path.as_str(), &**slot)),
            _ => None,
        })
    }

    /// Each parameter once, under its first name.
    pub(super) fn params(&self) -> impl Iterator<Item = (&str, &Param)> {
        let mut seen = HashSet::new();
        self.entries.iter().filter_map(move |entry| match entry.item {
            Item::Param(param) if seen.insert(param.id()) => Some((entry.path.as_str(), param)),
            _ => None,
        })
    }

    /// A handle on each of [`params`](Self::params), which remembers its name unless that is only a place in a list.
    pub(super) fn handles(&self) -> impl Iterator<Item = (&str, Param)> {
        self.params().map(|(name, param)| {
            let mut handle = param.share();
            if !self.began_at_list && !name.is_empty() {
                handle.0.name = Some(name.into());
            }
            (name, handle)
        })
    }

    /// Each buffer once, under its first name.
    pub(super) fn buffers(&self) -> impl Iterator<Item = (&str, &Buffer)> {
        let mut seen = HashSet::new();
        self.entries.iter().filter_map(move |entry| match entry.item {
            Item::Buffer(buffer) if seen.insert(buffer.0.id) => Some((entry.path.as_str(), buffer)),
            _ => None,
        })
    }

    pub(super) fn streams(&self) -> impl Iterator<Item = (&str, &RandomStream)> {
        self.entries.iter().filter_map(|entry| match entry.item {
            Item::Stream(stream) => Some((entry.path.as_str(), stream)),
            _ => None,
        })
    }

    pub(super) fn set_training(&self, training: bool) {
        for entry in &self.entries {
            if let Item::Mode(mode) = entry.item {
                mode.set_training(training);
            }
        }
    }
}

fn joined(path: &str, name: &dyn Display) -> String {
    if path.is_empty() { name.to_string() } else { format!("{path}.{name}") }
}

macro_rules! leaves {
    ($($Leaf:ident => $Item:ident),+) => {$(
        impl Module for $Leaf {
            fn visit<'a>(&'a self, visitor: &mut Visitor<'a>) {
                visitor.push(Item::$Item(self));
            }
        }
    )+};
}

leaves!(Param => Param, Buffer => Buffer, Mode => Mode, RandomStream => Stream);

macro_rules! pointers {
    ($($Pointer:ty),+) => {$(
        impl<M: Module + ?Sized> Module for $Pointer {
            fn visit<'a>(&'a self, visitor: &mut Visitor<'a>) {
                (**self).visit(visitor);
            }

            fn type_name(&self) -> &'static str {
                (**self).type_name()
            }
        }
    )+};
}

pointers!(&M, Box<M>, Arc<M>);

impl<M: Module> Module for Option<M> {
    fn visit<'a>(&'a self, visitor: &mut Visitor<'a>) {
        if let Some(module) = self {
            module.visit(visitor);
        }
    }

    fn type_name(&self) -> &'static str {
        self.as_ref().map_or("", M::type_name)
    }
}

/// Items are named by position, as in PyTorch's `ModuleList`.
impl<M: Module> Module for [M] {
    fn visit<'a>(&'a self, visitor: &mut Visitor<'a>) {
        self.iter().enumerate().for_each(|(position, module)| visitor.item(position, module));
    }
}

impl<M: Module, const N: usize> Module for [M; N] {
    fn visit<'a>(&'a self, visitor: &mut Visitor<'a>) {
        self[..].visit(visitor);
    }
}

impl<M: Module> Module for Vec<M> {
    fn visit<'a>(&'a self, visitor: &mut Visitor<'a>) {
        self[..].visit(visitor);
    }
}

/// Items are named by key, as in PyTorch's `ModuleDict`.
impl<K: Display + Send + Sync, M: Module> Module for BTreeMap<K, M> {
    fn visit<'a>(&'a self, visitor: &mut Visitor<'a>) {
        self.iter().for_each(|(key, module)| visitor.child(key, module));
    }
}

macro_rules! tuples {
    ($(($($M:ident $position:tt),+))+) => {$(
        impl<$($M: Module),+> Module for ($($M,)+) {
            fn visit<'a>(&'a self, visitor: &mut Visitor<'a>) {
                $(visitor.item($position, &self.$position);)+
            }
        }
    )+};
}

tuples!((A 0, B 1) (A 0, B 1, C 2) (A 0, B 1, C 2, D 3));
