//! Parses a pickle into plain data. A call is recorded, never made, and no name is ever looked up.

use std::collections::HashMap;

use tensor_core::internal::{bail, ensure};
use tensor_core::{Error, ErrorKind, Result};

use crate::limits;

/// A position in [`Pickle::values`]. Values refer to each other by these, so cycles and depth cost nothing.
pub type Id = usize;

pub enum Value {
    Bool(bool),
    Int(i64),
    Float(f64),
    Text(String),
    /// A class or a function, as `module.name`.
    Global(String),
    /// A list or a tuple.
    Sequence(Vec<Id>),
    /// Keys and values in turn.
    Dict(Vec<Id>),
    /// A reference to something outside the pickle: for PyTorch, a storage.
    Persistent(Id),
    /// A callable, its arguments, and whatever was later put into the result.
    Object(Vec<Id>),
    /// `None`, bytes or a huge integer.
    Other,
}

impl Value {
    pub fn children(&self) -> &[Id] {
        match self {
            Value::Sequence(ids) | Value::Dict(ids) | Value::Object(ids) => ids,
            _ => &[],
        }
    }
}

pub struct Pickle {
    pub values: Vec<Value>,
    pub root: Id,
}

pub fn parse(bytes: &[u8]) -> Result<Pickle> {
    let mut machine = Machine { rest: bytes, ..Machine::default() };
    for _ in 0..3 * limits::PICKLE_VALUES {
        match machine.array()? {
            [b'.'] => return Ok(Pickle { root: machine.pop()?, values: machine.values }),
            [opcode] => machine.step(opcode)?,
        }
        if machine.values.len().max(machine.memo.len()).max(machine.text_bytes / 32) > limits::PICKLE_VALUES {
            break;
        }
    }
    bail!(Format, "the pickle is over the limit of {} values", limits::PICKLE_VALUES)
}

#[derive(Default)]
struct Machine<'a> {
    rest: &'a [u8],
    values: Vec<Value>,
    stack: Vec<Id>,
    marks: Vec<usize>,
    memo: HashMap<usize, Id>,
    /// Bytes in the names of globals, which can repeat one long string many times.
    text_bytes: usize,
}

fn malformed() -> Error {
    Error::new(ErrorKind::Format, "the pickle is malformed")
}

impl<'a> Machine<'a> {
    /// The opcodes of protocols 2 to 5, under their names in Python's `pickletools`.
    fn step(&mut self, opcode: u8) -> Result<()> {
        match opcode {
            0x80 => _ = self.take(1)?,                 // PROTO
            0x95 => _ = self.take(8)?,                 // FRAME
            b'(' => self.marks.push(self.stack.len()), // MARK
            b'0' => _ = self.pop()?,                   // POP
            b'1' => _ = self.pop_to_mark()?,           // POP_MARK
            b'2' => self.stack.push(self.top()?),      // DUP
            // BINPUT, LONG_BINPUT, MEMOIZE
            b'q' | b'r' | 0x94 => {
                let key =
                    if opcode == 0x94 { self.memo.len() } else { self.unsigned(if opcode == b'q' { 1 } else { 4 })? };
                self.memo.insert(key, self.top()?);
            }
            // BINGET, LONG_BINGET
            b'h' | b'j' => {
                let key = self.unsigned(if opcode == b'h' { 1 } else { 4 })?;
                self.stack.push(*self.memo.get(&key).ok_or_else(malformed)?);
            }
            // APPEND, SETITEM, APPENDS, SETITEMS, ADDITEMS
            b'a' | b's' | b'e' | b'u' | 0x90 => {
                let items = match opcode {
                    b'a' => self.pop_many(1)?,
                    b's' => self.pop_many(2)?,
                    _ => self.pop_to_mark()?,
                };
                let (top, pairs) = (self.top()?, matches!(opcode, b's' | b'u'));
                match &mut self.values[top] {
                    Value::Dict(ids) if pairs && items.len() % 2 == 0 => ids.extend(items),
                    Value::Sequence(ids) if !pairs => ids.extend(items),
                    Value::Object(ids) => ids.extend(items),
                    _ => return Err(malformed()),
                }
            }
            // BUILD. The attributes of a dict, such as a state dict's `_metadata`, are not its contents.
            b'b' => {
                let (state, top) = (self.pop()?, self.top()?);
                if let Value::Object(ids) = &mut self.values[top] {
                    ids.push(state);
                }
            }
            _ => {
                let value = self.value(opcode)?;
                self.stack.push(self.values.len());
                self.values.push(value);
            }
        }
        Ok(())
    }

    fn value(&mut self, opcode: u8) -> Result<Value> {
        let text = |bytes| Value::Text(String::from_utf8_lossy(bytes).into());
        Ok(match opcode {
            b'N' => Value::Other,                                                       // NONE
            0x88 | 0x89 => Value::Bool(opcode == 0x88),                                 // NEWTRUE, NEWFALSE
            b'K' => Value::Int(self.unsigned(1)? as i64),                               // BININT1
            b'M' => Value::Int(self.unsigned(2)? as i64),                               // BININT2
            b'J' => integer(self.take(4)?),                                             // BININT
            0x8a => integer(self.counted(1)?),                                          // LONG1
            0x8b => integer(self.counted(4)?),                                          // LONG4
            b'G' => Value::Float(f64::from_be_bytes(self.array()?)),                    // BINFLOAT
            0x8c | b'U' => text(self.counted(1)?), // SHORT_BINUNICODE, SHORT_BINSTRING
            b'X' | b'T' => text(self.counted(4)?), // BINUNICODE, BINSTRING
            0x8d => text(self.counted(8)?),        // BINUNICODE8
            b'C' => self.counted(1).map(|_| Value::Other)?, // SHORT_BINBYTES
            b'B' => self.counted(4).map(|_| Value::Other)?, // BINBYTES
            0x8e | 0x96 => self.counted(8).map(|_| Value::Other)?, // BINBYTES8, BYTEARRAY8
            b')' | b']' | 0x8f => Value::Sequence(Vec::new()), // EMPTY_TUPLE, EMPTY_LIST, EMPTY_SET
            b't' | b'l' | 0x91 => Value::Sequence(self.pop_to_mark()?), // TUPLE, LIST, FROZENSET
            0x85..=0x87 => Value::Sequence(self.pop_many(usize::from(opcode - 0x84))?), // TUPLE1 to TUPLE3
            b'}' => Value::Dict(Vec::new()),       // EMPTY_DICT
            b'Q' => Value::Persistent(self.pop()?), // BINPERSID
            b'c' => Value::Global(format!("{}.{}", self.line()?, self.line()?)), // GLOBAL
            0x93 => self.stack_global()?,          // STACK_GLOBAL
            b'R' | 0x81 => self.call(2)?,          // REDUCE, NEWOBJ
            0x92 => self.call(3)?,                 // NEWOBJ_EX
            _ => bail!(Unsupported, "the pickle has the opcode {opcode:#04x}, which torch.save does not write"),
        })
    }

    fn stack_global(&mut self) -> Result<Value> {
        let (name, module) = (self.pop()?, self.pop()?);
        let (Value::Text(module), Value::Text(name)) = (&self.values[module], &self.values[name]) else {
            return Err(malformed());
        };
        self.text_bytes += module.len() + name.len();
        Ok(Value::Global(format!("{module}.{name}")))
    }

    fn call(&mut self, operands: usize) -> Result<Value> {
        let ids = self.pop_many(operands)?;
        let makes_empty_dict = match &self.values[ids[0]] {
            Value::Global(name) if name == "collections.OrderedDict" => self.values[ids[1]].children().is_empty(),
            Value::Global(name) => name == "collections.defaultdict",
            _ => false,
        };
        Ok(if makes_empty_dict { Value::Dict(Vec::new()) } else { Value::Object(ids) })
    }

    fn top(&self) -> Result<Id> {
        self.stack.last().copied().ok_or_else(malformed)
    }

    fn pop(&mut self) -> Result<Id> {
        self.stack.pop().ok_or_else(malformed)
    }

    fn pop_many(&mut self, count: usize) -> Result<Vec<Id>> {
        let start = self.stack.len().checked_sub(count).ok_or_else(malformed)?;
        Ok(self.stack.drain(start..).collect())
    }

    fn pop_to_mark(&mut self) -> Result<Vec<Id>> {
        let count = self.marks.pop().and_then(|mark| self.stack.len().checked_sub(mark));
        self.pop_many(count.ok_or_else(malformed)?)
    }

    fn take(&mut self, len: usize) -> Result<&'a [u8]> {
        ensure!(len <= self.rest.len(), Format, "truncated: the pickle ends too early");
        Ok(self.rest.split_off(..len).expect("the length was checked"))
    }

    fn array<const N: usize>(&mut self) -> Result<[u8; N]> {
        Ok(self.take(N)?.try_into().expect("N bytes were taken"))
    }

    fn unsigned(&mut self, width: usize) -> Result<usize> {
        Ok(self.take(width)?.iter().rfold(0, |value, &byte| value << 8 | usize::from(byte)))
    }

    /// Bytes that follow their count.
    fn counted(&mut self, width: usize) -> Result<&'a [u8]> {
        let len = self.unsigned(width)?;
        self.take(len)
    }

    fn line(&mut self) -> Result<String> {
        let len = self.rest.iter().take_while(|&&byte| byte != b'\n').count();
        Ok(String::from_utf8_lossy(&self.take(len + 1)?[..len]).into())
    }
}

/// Little-endian two's complement of any width.
fn integer(bytes: &[u8]) -> Value {
    if bytes.len() > 8 {
        return Value::Other;
    }
    let sign = if bytes.last().is_some_and(|&byte| byte >= 0x80) { -1 } else { 0 };
    Value::Int(bytes.iter().rfold(sign, |value, &byte| value << 8 | i64::from(byte)))
}
