//! Parses a pickle into plain data. A call is recorded, never made, and no name is ever looked up.

use std::collections::HashMap;
use std::io::{BufRead, Read};

use tensor_core::internal::{bail, ensure};
use tensor_core::{Error, ErrorKind, Result};

use super::value::{Id, Object, Pickle, Value};
use crate::checked::{read_array, read_vec};
use crate::{host, limits};

/// Reads one pickle, and not a byte more.
pub fn parse(source: &mut dyn BufRead) -> Result<Pickle> {
    let mut machine =
        Machine { source, values: Vec::new(), stack: Vec::new(), marks: Vec::new(), memo: HashMap::new() };
    for step in 0..3 * limits::PICKLE_VALUES {
        host::check_room_in_loop(step)?;
        match read_array(machine.source)? {
            [b'.'] => return Ok(Pickle { root: machine.pop()?, values: machine.values }),
            [opcode] => machine.step(opcode)?,
        }
        if machine.values.len().max(machine.memo.len()) > limits::PICKLE_VALUES {
            break;
        }
    }
    bail!(Format, "the pickle is over the limit of {} values", limits::PICKLE_VALUES)
}

struct Machine<'a> {
    source: &'a mut dyn BufRead,
    values: Vec<Value>,
    stack: Vec<Id>,
    marks: Vec<usize>,
    memo: HashMap<u64, Id>,
}

fn malformed() -> Error {
    Error::new(ErrorKind::Format, "the pickle is malformed")
}

impl Machine<'_> {
    /// The opcodes of protocols 1 to 5, under their names in Python's `pickletools`.
    fn step(&mut self, opcode: u8) -> Result<()> {
        match opcode {
            0x80 => self.unsigned(1).map(drop),                    // PROTO
            0x95 => self.unsigned(8).map(drop),                    // FRAME
            b'(' => host::push(&mut self.marks, self.stack.len()), // MARK
            b'0' => self.pop().map(drop),                          // POP
            b'1' => self.pop_to_mark().map(drop),                  // POP_MARK
            b'2' => self.push(self.top()?),                        // DUP
            // BINPUT, LONG_BINPUT, MEMOIZE
            b'q' | b'r' | 0x94 => {
                let width = if opcode == b'q' { 1 } else { 4 };
                let key = if opcode == 0x94 { self.memo.len() as u64 } else { self.unsigned(width)? };
                self.memo.try_reserve(1).map_err(host::out_of_memory)?;
                self.memo.insert(key, self.top()?);
                Ok(())
            }
            // BINGET, LONG_BINGET
            b'h' | b'j' => {
                let key = self.unsigned(if opcode == b'h' { 1 } else { 4 })?;
                self.push(*self.memo.get(&key).ok_or_else(malformed)?)
            }
            // APPEND, SETITEM, APPENDS, SETITEMS, ADDITEMS
            b'a' | b's' | b'e' | b'u' | 0x90 => {
                let items = match opcode {
                    b'a' => self.pop_many(1)?,
                    b's' => self.pop_many(2)?,
                    _ => self.pop_to_mark()?,
                };
                let (top, pairs) = (self.top()?, matches!(opcode, b's' | b'u'));
                let target = match (&mut self.values[top], pairs) {
                    (_, true) if items.len() % 2 == 1 => return Err(malformed()),
                    (Value::Dict(ids), true) | (Value::Sequence(ids), false) => ids,
                    (Value::Object(object), true) => &mut object.entries,
                    (Value::Object(object), false) => &mut object.items,
                    _ => return Err(malformed()),
                };
                host::extend(target, &items)
            }
            // BUILD
            b'b' => {
                let (state, top) = (self.pop()?, self.top()?);
                if let Value::Object(object) = &mut self.values[top] {
                    object.state = Some(state);
                }
                Ok(())
            }
            _ => {
                let value = self.value(opcode)?;
                let id = self.add(value)?;
                self.push(id)
            }
        }
    }

    fn value(&mut self, opcode: u8) -> Result<Value> {
        Ok(match opcode {
            b'N' => Value::None,                                                        // NONE
            0x88 | 0x89 => Value::Bool(opcode == 0x88),                                 // NEWTRUE, NEWFALSE
            b'K' => Value::Int(self.unsigned(1)? as i64),                               // BININT1
            b'M' => Value::Int(self.unsigned(2)? as i64),                               // BININT2
            b'J' => integer(&read_array::<4>(self.source)?),                            // BININT
            0x8a => integer(&self.counted(1)?),                                         // LONG1
            0x8b => integer(&self.counted(4)?),                                         // LONG4
            b'I' | b'L' => decimal(&self.line()?),                                      // INT, LONG
            b'G' => Value::Float(f64::from_be_bytes(read_array(self.source)?)),         // BINFLOAT
            0x8c => Value::Text(self.counted(1)?),                                      // SHORT_BINUNICODE
            b'X' => Value::Text(self.counted(4)?),                                      // BINUNICODE
            0x8d => Value::Text(self.counted(8)?),                                      // BINUNICODE8
            b'C' | b'U' => Value::Bytes(self.counted(1)?), // SHORT_BINBYTES, SHORT_BINSTRING
            b'B' | b'T' => Value::Bytes(self.counted(4)?), // BINBYTES, BINSTRING
            0x8e | 0x96 => Value::Bytes(self.counted(8)?), // BINBYTES8, BYTEARRAY8
            b')' | b']' | 0x8f => Value::Sequence(Vec::new()), // EMPTY_TUPLE, EMPTY_LIST, EMPTY_SET
            b't' | b'l' | 0x91 => Value::Sequence(self.pop_to_mark()?), // TUPLE, LIST, FROZENSET
            0x85..=0x87 => Value::Sequence(self.pop_many(usize::from(opcode - 0x84))?), // TUPLE1 to TUPLE3
            b'}' => Value::Dict(Vec::new()),               // EMPTY_DICT
            b'Q' => Value::Persistent(self.pop()?),        // BINPERSID
            b'c' => global(self.line()?.as_bytes(), self.line()?.as_bytes()), // GLOBAL
            0x93 => self.stack_global()?,                  // STACK_GLOBAL
            b'R' => self.call(false)?,                     // REDUCE
            0x81 => self.call(true)?,                      // NEWOBJ
            // NEWOBJ_EX. The keyword arguments are the object's state, unless it is given one.
            0x92 => {
                let (keywords, arguments, callee) = (self.pop()?, self.pop()?, self.pop()?);
                Value::Object(Box::new(Object { state: Some(keywords), ..Object::new(callee, arguments, true) }))
            }
            // OBJ, for the classic classes of Python 2
            b'o' => {
                let mut operands = self.pop_to_mark()?;
                let callee = (!operands.is_empty()).then(|| operands.remove(0)).ok_or_else(malformed)?;
                Value::Object(Box::new(Object::new(callee, self.add(Value::Sequence(operands))?, true)))
            }
            _ => bail!(Unsupported, "the pickle has the opcode {opcode:#04x}, which torch.save does not write"),
        })
    }

    fn stack_global(&mut self) -> Result<Value> {
        let (name, module) = (self.pop()?, self.pop()?);
        match (&self.values[module], &self.values[name]) {
            (Value::Text(module), Value::Text(name)) => Ok(global(module, name)),
            _ => Err(malformed()),
        }
    }

    fn call(&mut self, is_new: bool) -> Result<Value> {
        let (arguments, callee) = (self.pop()?, self.pop()?);
        Ok(Value::Object(Box::new(Object::new(callee, arguments, is_new))))
    }

    fn add(&mut self, value: Value) -> Result<Id> {
        host::push(&mut self.values, value).map(|()| self.values.len() - 1)
    }

    fn push(&mut self, id: Id) -> Result<()> {
        host::push(&mut self.stack, id)
    }

    fn top(&self) -> Result<Id> {
        self.stack.last().copied().ok_or_else(malformed)
    }

    fn pop(&mut self) -> Result<Id> {
        self.stack.pop().ok_or_else(malformed)
    }

    fn pop_many(&mut self, count: usize) -> Result<Vec<Id>> {
        let start = self.stack.len().checked_sub(count).ok_or_else(malformed)?;
        let mut ids = host::with_capacity(count)?;
        ids.extend(self.stack.drain(start..));
        Ok(ids)
    }

    fn pop_to_mark(&mut self) -> Result<Vec<Id>> {
        let count = self.marks.pop().and_then(|mark| self.stack.len().checked_sub(mark));
        self.pop_many(count.ok_or_else(malformed)?)
    }

    fn unsigned(&mut self, width: u64) -> Result<u64> {
        (0..width).try_fold(0, |value, index| Ok(value | u64::from(read_array::<1>(self.source)?[0]) << (8 * index)))
    }

    /// Bytes that follow their count.
    fn counted(&mut self, width: u64) -> Result<Vec<u8>> {
        let len = self.unsigned(width)?;
        read_vec(self.source, len)
    }

    fn line(&mut self) -> Result<String> {
        const LONGEST: u64 = 1 << 16;
        let mut line = Vec::new();
        (&mut *self.source).take(LONGEST).read_until(b'\n', &mut line)?;
        ensure!(line.pop() == Some(b'\n'), Format, "truncated: a line of the pickle does not end");
        Ok(String::from_utf8_lossy(&line).into())
    }
}

/// Names are cut short, since a pickle can make many of one long string.
fn global(module: &[u8], name: &[u8]) -> Value {
    const LONGEST: usize = 200;
    let [module, name] = [module, name].map(|part| String::from_utf8_lossy(&part[..part.len().min(LONGEST)]));
    Value::Global(format!("{module}.{name}"))
}

/// Little-endian two's complement of any width.
fn integer(bytes: &[u8]) -> Value {
    if bytes.len() > 8 {
        return Value::HugeInt;
    }
    let sign = if bytes.last().is_some_and(|&byte| byte >= 0x80) { -1 } else { 0 };
    Value::Int(bytes.iter().rfold(sign, |value, &byte| value << 8 | i64::from(byte)))
}

fn decimal(digits: &str) -> Value {
    match digits {
        "00" | "01" => Value::Bool(digits == "01"),
        _ => digits.trim_end_matches('L').parse().map_or(Value::HugeInt, Value::Int),
    }
}
