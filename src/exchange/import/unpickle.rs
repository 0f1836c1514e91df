//! Reads a pickle of any protocol as data. Where Python would call a function or a class, this
//! records the call, so nothing is ever run. Python's `pickletools` documents the opcodes.

use anyhow::{Context, Result, bail, ensure};
use std::collections::HashMap;

/// Far more than any checkpoint has, and few enough to fit in memory.
const MAX_VALUES: usize = 20_000_000;

/// The index of a value in [`Unpickled`]. Values refer to each other by it, as they may form
/// cycles.
pub type Id = usize;

/// One Python value of a pickle, as data.
pub enum PickleValue {
    None,
    Bool(bool),
    Int(i64),
    Float(f64),
    Text(String),
    /// The full name of a class or a function, as `torch.nn.modules.linear.Linear`.
    Global(String),
    /// Refers to data outside the pickle, such as a tensor's storage.
    Persistent(Id),
    Object(Box<PickleObject>),
    /// Bytes, or an integer beyond 64 bits.
    Other,
}

/// A tuple, a list, a set, a dict, or the result of a call.
#[derive(Default)]
pub struct PickleObject {
    pub callable: Option<Id>,
    pub arguments: Vec<Id>,
    /// What `__setstate__` would be given, which is usually the dict of attributes.
    pub state: Option<Id>,
    pub items: Vec<Id>,
    /// Keys and values, in the order of their insertion.
    pub entries: Vec<(Id, Id)>,
}

/// All the values of a pickle. They refer to each other by index, since they may form rings.
pub struct Unpickled {
    values: Vec<PickleValue>,
    pub root: Id,
}

impl Unpickled {
    /// Reads one pickle, and leaves `input` at its end.
    pub fn read(input: &mut &[u8]) -> Result<Self> {
        let mut machine = Machine { input, ..Machine::default() };
        loop {
            match machine.bytes()? {
                [b'.'] => break,
                [opcode] => machine.step(opcode)?,
            }
            ensure!(
                machine.values.len() <= MAX_VALUES,
                "it holds over {MAX_VALUES} Python objects"
            );
        }
        let root = machine.pop()?;
        *input = machine.input;
        Ok(Self { values: machine.values, root })
    }

    pub fn value(&self, id: Id) -> &PickleValue {
        &self.values[id]
    }

    pub fn values(&self) -> &[PickleValue] {
        &self.values
    }

    pub fn object(&self, id: Id) -> Option<&PickleObject> {
        match self.value(id) {
            PickleValue::Object(object) => Some(object),
            _ => None,
        }
    }

    pub fn text(&self, id: Id) -> Option<&str> {
        match self.value(id) {
            PickleValue::Text(text) => Some(text),
            _ => None,
        }
    }

    pub fn size(&self, id: Id) -> Option<usize> {
        match *self.value(id) {
            PickleValue::Int(number) => usize::try_from(number).ok(),
            _ => None,
        }
    }

    /// A tuple or a list of sizes, or a `torch.Size`.
    pub fn sizes(&self, id: Id) -> Option<Vec<usize>> {
        let object = self.object(id)?;
        let items = object.arguments.first().map_or(&object.items[..], |&tuple| self.items(tuple));
        items.iter().map(|&item| self.size(item)).collect()
    }

    pub fn global(&self, id: Id) -> Option<&str> {
        match self.value(id) {
            PickleValue::Global(name) => Some(name),
            // Before version 1.6, torch wrote a module's class as ("module", class, file, source).
            PickleValue::Persistent(record) => match self.value(*self.items(*record).get(1)?) {
                PickleValue::Global(name) => Some(name),
                _ => None,
            },
            _ => None,
        }
    }

    /// The name of the class or function that would have made the object.
    pub fn class(&self, id: Id) -> Option<&str> {
        let object = self.object(id)?;
        match self.global(object.callable?)? {
            // Before protocol 2, this function makes every instance.
            "copyreg._reconstructor" | "copy_reg._reconstructor" => {
                self.global(*object.arguments.first()?)
            }
            name => Some(name),
        }
    }

    pub fn items(&self, id: Id) -> &[Id] {
        self.object(id).map_or(&[], |object| &object.items)
    }

    /// The entries of a dict of any class whose keys are strings or integers, in order.
    pub fn entries(&self, id: Id) -> Vec<(String, Id)> {
        let Some(object) = self.object(id) else { return Vec::new() };
        let mut pairs = object.entries.clone();
        // Python 2 gives an OrderedDict its entries as a list of pairs.
        if let (Some("collections.OrderedDict"), &[list]) = (self.class(id), &object.arguments[..])
        {
            let lists = self.items(list).iter().filter_map(|&pair| self.items(pair).first_chunk());
            pairs.extend(lists.map(|&[key, value]| (key, value)));
        }
        let named = |(key, value)| match self.value(key) {
            PickleValue::Text(text) => Some((text.clone(), value)),
            PickleValue::Int(number) => Some((number.to_string(), value)),
            _ => None,
        };
        pairs.into_iter().filter_map(named).collect()
    }

    pub fn entry(&self, dict: Id, key: &str) -> Option<Id> {
        let mut entries = self.object(dict)?.entries.iter();
        entries.find(|(name, _)| self.text(*name) == Some(key)).map(|&(_, value)| value)
    }

    pub fn attribute(&self, id: Id, name: &str) -> Option<Id> {
        self.entry(self.object(id)?.state?, name)
    }
}

/// Pickle's stack machine.
#[derive(Default)]
struct Machine<'a> {
    input: &'a [u8],
    values: Vec<PickleValue>,
    stack: Vec<Id>,
    /// The height of the stack at each open MARK.
    marks: Vec<usize>,
    memo: HashMap<usize, Id>,
}

const DAMAGED: &str = "its pickle is truncated or damaged";

impl<'a> Machine<'a> {
    fn step(&mut self, opcode: u8) -> Result<()> {
        match opcode {
            // PROTO and FRAME
            0x80 => _ = self.take(1)?,
            0x95 => _ = self.take(8)?,
            // MARK, POP, POP_MARK and DUP
            b'(' => self.marks.push(self.stack.len()),
            b'0' if self.marks.last() == Some(&self.stack.len()) => _ = self.marks.pop(),
            b'0' => _ = self.pop()?,
            b'1' => _ = self.pop_to_mark()?,
            b'2' => self.stack.push(self.top()?),
            // PUT, BINPUT, LONG_BINPUT and MEMOIZE
            b'p' | b'q' | b'r' | 0x94 => {
                let key = self.memo_key(opcode)?;
                self.memo.insert(key, self.top()?);
            }
            // GET, BINGET and LONG_BINGET
            b'g' | b'h' | b'j' => {
                let key = self.memo_key(opcode)?;
                self.stack.push(*self.memo.get(&key).context(DAMAGED)?);
            }
            // APPEND, APPENDS and ADDITEMS
            b'a' | b'e' | 0x90 => {
                let items = if opcode == b'a' { self.pop_last(1)? } else { self.pop_to_mark()? };
                self.top_object()?.items.extend(items);
            }
            // SETITEM and SETITEMS
            b's' | b'u' => {
                let items = if opcode == b's' { self.pop_last(2)? } else { self.pop_to_mark()? };
                self.top_object()?.entries.extend(pairs(&items));
            }
            // BUILD
            b'b' => {
                let state = self.pop()?;
                self.top_object()?.state = Some(state);
            }
            _ => {
                let value = self.new_value(opcode)?;
                self.stack.push(self.values.len());
                self.values.push(value);
            }
        }
        Ok(())
    }

    /// The value that an opcode pushes.
    fn new_value(&mut self, opcode: u8) -> Result<PickleValue> {
        let text = |bytes| PickleValue::Text(String::from_utf8_lossy(bytes).into_owned());
        let sequence = |items| {
            PickleValue::Object(Box::new(PickleObject { items, ..PickleObject::default() }))
        };
        Ok(match opcode {
            // NONE, NEWTRUE and NEWFALSE
            b'N' => PickleValue::None,
            0x88 => PickleValue::Bool(true),
            0x89 => PickleValue::Bool(false),
            // INT and LONG
            b'I' | b'L' => match self.line()? {
                "00" => PickleValue::Bool(false),
                "01" => PickleValue::Bool(true),
                digits => digits
                    .trim_end_matches('L')
                    .parse()
                    .map_or(PickleValue::Other, PickleValue::Int),
            },
            // BININT, BININT1, BININT2, LONG1 and LONG4
            b'J' => signed(self.take(4)?),
            b'K' => PickleValue::Int(self.unsigned(1)? as i64),
            b'M' => PickleValue::Int(self.unsigned(2)? as i64),
            0x8a => signed(self.counted(1)?),
            0x8b => signed(self.counted(4)?),
            // FLOAT and BINFLOAT
            b'F' => PickleValue::Float(self.line()?.parse().context(DAMAGED)?),
            b'G' => PickleValue::Float(f64::from_be_bytes(self.bytes()?)),
            // SHORT_BINSTRING, SHORT_BINUNICODE, BINSTRING, BINUNICODE and BINUNICODE8
            b'U' | 0x8c => text(self.counted(1)?),
            b'T' | b'X' => text(self.counted(4)?),
            0x8d => text(self.counted(8)?),
            // SHORT_BINBYTES, BINBYTES, BINBYTES8 and BYTEARRAY8
            b'C' => self.counted(1).map(|_| PickleValue::Other)?,
            b'B' => self.counted(4).map(|_| PickleValue::Other)?,
            0x8e | 0x96 => self.counted(8).map(|_| PickleValue::Other)?,
            // EMPTY_TUPLE, EMPTY_LIST, EMPTY_DICT and EMPTY_SET
            b')' | b']' | b'}' | 0x8f => sequence(Vec::new()),
            // TUPLE, LIST and FROZENSET
            b't' | b'l' | 0x91 => sequence(self.pop_to_mark()?),
            // TUPLE1, TUPLE2 and TUPLE3
            0x85..=0x87 => sequence(self.pop_last(usize::from(opcode - 0x84))?),
            // DICT
            b'd' => {
                let entries = pairs(&self.pop_to_mark()?);
                PickleValue::Object(Box::new(PickleObject { entries, ..PickleObject::default() }))
            }
            // GLOBAL and STACK_GLOBAL
            b'c' => PickleValue::Global(format!("{}.{}", self.line()?, self.line()?)),
            0x93 => {
                let name = self.pop()?;
                let module = self.pop()?;
                match (&self.values[module], &self.values[name]) {
                    (PickleValue::Text(module), PickleValue::Text(name))
                        if module.len() + name.len() < 1000 =>
                    {
                        PickleValue::Global(format!("{module}.{name}"))
                    }
                    _ => bail!(DAMAGED),
                }
            }
            // REDUCE, NEWOBJ, and NEWOBJ_EX, which also has keyword arguments
            b'R' | 0x81 | 0x92 => {
                let call = self.pop_last(if opcode == 0x92 { 3 } else { 2 })?;
                let PickleValue::Object(arguments) = &self.values[call[1]] else { bail!(DAMAGED) };
                // No call that matters here has more, and a damaged file could repeat a huge tuple.
                let arguments = arguments.items.iter().copied().take(16).collect();
                let callable = Some(call[0]);
                PickleValue::Object(Box::new(PickleObject {
                    callable,
                    arguments,
                    ..PickleObject::default()
                }))
            }
            // BINPERSID
            b'Q' => PickleValue::Persistent(self.pop()?),
            // STRING, UNICODE and PERSID
            b'S' | b'V' | b'P' => {
                bail!("it has pickle protocol 0, which torch.load cannot read either")
            }
            _ => bail!(DAMAGED),
        })
    }

    fn memo_key(&mut self, opcode: u8) -> Result<usize> {
        match opcode {
            b'p' | b'g' => self.line()?.parse().context(DAMAGED),
            b'q' | b'h' => self.unsigned(1),
            b'r' | b'j' => self.unsigned(4),
            _ => Ok(self.memo.len()),
        }
    }

    fn take(&mut self, count: usize) -> Result<&'a [u8]> {
        self.input.split_off(..count).context(DAMAGED)
    }

    fn bytes<const N: usize>(&mut self) -> Result<[u8; N]> {
        Ok(self.take(N)?.try_into()?)
    }

    /// A little-endian number of `width` bytes.
    fn unsigned(&mut self, width: usize) -> Result<usize> {
        let mut bytes = [0; 8];
        bytes[..width].copy_from_slice(self.take(width)?);
        Ok(usize::try_from(u64::from_le_bytes(bytes))?)
    }

    /// Bytes behind their count, which takes `width` bytes.
    fn counted(&mut self, width: usize) -> Result<&'a [u8]> {
        let count = self.unsigned(width)?;
        self.take(count)
    }

    fn line(&mut self) -> Result<&'a str> {
        let length = self.input.iter().position(|&byte| byte == b'\n').context(DAMAGED)?;
        str::from_utf8(&self.take(length + 1)?[..length]).context(DAMAGED)
    }

    fn top(&self) -> Result<Id> {
        self.stack.last().copied().context(DAMAGED)
    }

    fn top_object(&mut self) -> Result<&mut PickleObject> {
        let top = self.top()?;
        match &mut self.values[top] {
            PickleValue::Object(object) => Ok(object),
            _ => bail!(DAMAGED),
        }
    }

    fn pop(&mut self) -> Result<Id> {
        self.stack.pop().context(DAMAGED)
    }

    fn pop_last(&mut self, count: usize) -> Result<Vec<Id>> {
        let start = self.stack.len().checked_sub(count).context(DAMAGED)?;
        Ok(self.stack.split_off(start))
    }

    fn pop_to_mark(&mut self) -> Result<Vec<Id>> {
        let start = self.marks.pop().filter(|&start| start <= self.stack.len()).context(DAMAGED)?;
        Ok(self.stack.split_off(start))
    }
}

fn pairs(items: &[Id]) -> Vec<(Id, Id)> {
    items.as_chunks().0.iter().map(|&[key, value]| (key, value)).collect()
}

/// A little-endian integer in two's complement.
fn signed(bytes: &[u8]) -> PickleValue {
    let is_negative = bytes.last().is_some_and(|&byte| byte >= 0x80);
    let mut wide = if is_negative { [0xff; 8] } else { [0; 8] };
    let Some(low) = wide.get_mut(..bytes.len()) else { return PickleValue::Other };
    low.copy_from_slice(bytes);
    PickleValue::Int(i64::from_le_bytes(wide))
}
