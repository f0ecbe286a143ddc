//! Finds the tensors in a parsed pickle, and names each by the keys, attributes and positions that lead to it.

use indexmap::IndexSet;
use tensor_core::internal::ensure;
use tensor_core::{Error, ErrorKind, Result};

use super::key;
use super::value::{Id, Object, Pickle, Value};
use super::view::makes_tensor;
use crate::{host, limits};

/// What the search may spend, in bytes of names. A small pickle can reach one tensor by exponentially many paths.
const BUDGET: usize = 4 * limits::HEADER_BYTES as usize;
/// What a step costs beside its name.
const COST_OF_A_STEP: usize = 128;

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub enum Found {
    Tensor(Id),
    Module,
    TooDeep,
    TooMany,
}

impl Found {
    pub fn tensor(self) -> Result<Id> {
        let (kind, reason) = match self {
            Found::Tensor(id) => return Ok(id),
            Found::Module => (ErrorKind::Unsupported, "it is a pickled module: save its `state_dict()`".into()),
            Found::TooDeep => (ErrorKind::Format, format!("the nesting is over the limit of {}", limits::NESTING)),
            Found::TooMany => (ErrorKind::Format, "the number of tensors in it is over the limit".into()),
        };
        Err(Error::new(kind, reason))
    }
}

/// A set, because a dict whose keys are also its attributes leads to each tensor twice under one name.
pub fn search(pickle: &Pickle) -> Result<IndexSet<(String, Found)>> {
    let mut search = Search { pickle, marks: marks(pickle)?, found: IndexSet::new(), spent: 0, steps: 0 };
    search.visit(pickle.root, None, 0)?;
    // `load` reports the first entry that it cannot read, and this one explains the others.
    if let Some(index) = search.found.iter().position(|(_, found)| *found == Found::TooMany) {
        search.found.move_index(index, 0);
    }
    Ok(search.found)
}

#[derive(Clone, Copy, PartialEq)]
enum Mark {
    /// No tensor can be reached from it.
    Barren,
    Unvisited,
    /// The search is inside it, so a reference to it is a cycle.
    Entered,
    Visited,
}

fn is_tensor(pickle: &Pickle, id: Id) -> bool {
    pickle.storage(id).is_some()
        || pickle.call(id).is_some_and(|(function, _)| makes_tensor(function))
        || pickle.array(id).is_some_and(|array| pickle.is_numeric(&array))
}

/// Finds the values from which a tensor can be reached, in linear time whatever is shared or cyclic.
fn marks(pickle: &Pickle) -> Result<Vec<Mark>> {
    let (mut edges, mut pending) = (Vec::new(), Vec::new());
    for (id, value) in pickle.values.iter().enumerate() {
        if is_tensor(pickle, id) {
            host::push(&mut pending, id as u32)?;
        }
        value.children().try_for_each(|child| host::push(&mut edges, (child as u32, id as u32)))?;
    }
    edges.sort_unstable();
    let mut marks = host::filled(Mark::Barren, pickle.values.len())?;
    while let Some(id) = pending.pop() {
        if std::mem::replace(&mut marks[id as usize], Mark::Unvisited) == Mark::Barren {
            let parents = edges[edges.partition_point(|edge| edge.0 < id)..].iter();
            parents.take_while(|edge| edge.0 == id).try_for_each(|edge| host::push(&mut pending, edge.1))?;
        }
    }
    Ok(marks)
}

struct Search<'a> {
    pickle: &'a Pickle,
    marks: Vec<Mark>,
    found: IndexSet<(String, Found)>,
    spent: usize,
    steps: usize,
}

/// The root has no name, which is not the same as lying under the key `""`.
type Name<'a> = Option<&'a str>;

impl Search<'_> {
    fn visit(&mut self, id: Id, name: Name<'_>, depth: usize) -> Result<()> {
        if !self.is_open(id) {
            return Ok(());
        }
        let pickle = self.pickle;
        self.spend(COST_OF_A_STEP + name.map_or(0, str::len))?;
        if is_tensor(pickle, id) {
            return self.report(name, Found::Tensor(id));
        }
        if depth > limits::NESTING {
            return self.report(name, Found::TooDeep);
        }
        // Half of the budget is kept for what has not been seen yet.
        if self.marks[id] == Mark::Visited && self.spent > BUDGET / 2 {
            return self.report(name, Found::TooMany);
        }
        self.marks[id] = Mark::Entered;
        match &pickle.values[id] {
            Value::Sequence(items) => self.visit_items(items, name, depth)?,
            Value::Dict(_) => self.visit_entries(pickle.entries(id), name, depth)?,
            Value::Object(object) => self.visit_object(id, object, name, depth)?,
            _ => {}
        }
        self.marks[id] = Mark::Visited;
        Ok(())
    }

    fn visit_items(&mut self, items: &[Id], name: Name<'_>, depth: usize) -> Result<()> {
        self.spend(items.len())?;
        for (position, &item) in items.iter().enumerate() {
            if self.is_open(item) {
                self.visit_under(&position.to_string(), item, name, depth)?;
            }
        }
        Ok(())
    }

    fn visit_entries(&mut self, entries: &[[Id; 2]], name: Name<'_>, depth: usize) -> Result<()> {
        self.spend(entries.len())?;
        // The attributes of an `nn.Module`, whatever its class is called.
        let has = |attribute: &[u8]| entries.iter().any(|&[key, _]| self.pickle.string(key) == Some(attribute));
        if has(b"_parameters") && has(b"_modules") {
            return self.report(name, Found::Module);
        }
        for (position, &[key, item]) in entries.iter().enumerate() {
            if self.is_open(key) {
                self.visit_under(&format!("key#{position}"), key, name, depth)?;
            }
            if self.is_open(item) {
                host::check_room(self.pickle.string(self.pickle.byte_source(key)).map_or(0, |text| 8 * text.len()))?;
                let key = key::spell(self.pickle, key).unwrap_or_else(|| format!("#{position}"));
                self.visit_under(&key, item, name, depth)?;
            }
        }
        Ok(())
    }

    fn visit_object(&mut self, id: Id, object: &Object, name: Name<'_>, depth: usize) -> Result<()> {
        let pickle = self.pickle;
        if let Some(array) = pickle.array(id) {
            return self.visit(array.data, name, depth + 1);
        }
        let (class, arguments) = (pickle.global(object.callee).unwrap_or_default(), pickle.items(object.arguments));
        // Some of PyTorch's own modules have a state that is not their attributes.
        if ["torch.nn.modules.", "torch.ao.nn.", "torch.jit."].iter().any(|package| class.starts_with(package)) {
            return self.report(name, Found::Module);
        }
        self.spend(arguments.len())?;
        match (class, arguments) {
            // Python 2 gives it a list of pairs.
            ("collections.OrderedDict", &[pairs]) if !pickle.items(pairs).is_empty() => {
                let mut entries = host::with_capacity(pickle.items(pairs).len())?;
                entries.extend(pickle.items(pairs).iter().flat_map(|&pair| <[Id; 2]>::try_from(pickle.items(pair))));
                self.spend(pickle.items(pairs).len())?;
                self.visit_entries(&entries, name, depth)?;
            }
            // Protocol 1 gives the class, its built-in base, and the contents.
            ("copy_reg._reconstructor", &[_, _, contents]) => self.visit(contents, name, depth + 1)?,
            // A set, a counter and the like are made from their contents.
            (_, &[contents, ref rest @ ..])
                if !object.is_new
                    && matches!(pickle.values[contents], Value::Sequence(_) | Value::Dict(_))
                    && !rest.iter().any(|&other| self.is_open(other)) =>
            {
                self.visit(contents, name, depth + 1)?
            }
            _ => self.visit_items(arguments, name, depth)?,
        }
        self.visit_items(&object.items, name, depth)?;
        self.visit_entries(object.entries.as_chunks().0, name, depth)?;
        // The attributes of a state dict, such as `_metadata`, are not its contents.
        let Some(state) = object.state.filter(|_| class != "collections.OrderedDict") else { return Ok(()) };
        match *pickle.items(state) {
            // The attributes in `__dict__`, and those in `__slots__`.
            [plain, slots]
                if matches!(pickle.values[plain], Value::None | Value::Dict(_))
                    && matches!(pickle.values[slots], Value::Dict(_)) =>
            {
                self.visit(plain, name, depth + 1)?;
                self.visit(slots, name, depth + 1)
            }
            _ => self.visit(state, name, depth + 1),
        }
    }

    fn visit_under(&mut self, key: &str, id: Id, name: Name<'_>, depth: usize) -> Result<()> {
        let mut joined = String::new();
        joined.try_reserve_exact(name.map_or(0, str::len) + 1 + key.len()).map_err(host::out_of_memory)?;
        joined.extend(name.into_iter().flat_map(|name| [name, "."]).chain([key]));
        self.visit(id, Some(&joined), depth + 1)
    }

    fn is_open(&self, id: Id) -> bool {
        matches!(self.marks[id], Mark::Unvisited | Mark::Visited)
    }

    fn spend(&mut self, cost: usize) -> Result<()> {
        (self.spent, self.steps) = (self.spent.saturating_add(cost), self.steps + 1);
        ensure!(self.spent <= BUDGET, Format, "the number of tensors or the length of their names is over the limit");
        host::check_room_in_loop(self.steps)
    }

    fn report(&mut self, name: Name<'_>, found: Found) -> Result<()> {
        self.found.try_reserve(1).map_err(host::out_of_memory)?;
        self.found.insert((host::string(name.unwrap_or_default())?, found));
        Ok(())
    }
}
