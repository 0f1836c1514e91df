//! Writes the part of pickle's protocol 2 that PyTorch's archives use.

use crate::exchange::state::NamedTensor;

/// The bytes of a pickle that is being written.
pub struct PickleWriter(Vec<u8>);

impl PickleWriter {
    pub fn of(write: impl FnOnce(&mut Self)) -> Vec<u8> {
        let mut pickle = Self(b"\x80\x02".to_vec());
        write(&mut pickle);
        pickle.opcodes(b".");
        pickle.0
    }

    fn opcodes(&mut self, bytes: &[u8]) {
        self.0.extend(bytes);
    }

    fn global(&mut self, module: &str, name: &str) {
        self.opcodes(format!("c{module}\n{name}\n").as_bytes());
    }

    /// A plan's limit on parameters keeps every size within 31 bits.
    fn integer(&mut self, value: usize) {
        self.opcodes(b"J");
        self.opcodes(&(value as i32).to_le_bytes());
    }

    pub fn string(&mut self, text: &str) {
        self.opcodes(b"X");
        self.opcodes(&(text.len() as u32).to_le_bytes());
        self.opcodes(text.as_bytes());
    }

    pub fn boolean(&mut self, value: bool) {
        self.opcodes(if value { b"\x88" } else { b"\x89" });
    }

    pub fn tuple(&mut self, items: impl FnOnce(&mut Self)) {
        self.opcodes(b"(");
        items(self);
        self.opcodes(b"t");
    }

    /// `items` writes keys and values in turn.
    pub fn dict(&mut self, items: impl FnOnce(&mut Self)) {
        self.opcodes(b"}(");
        items(self);
        self.opcodes(b"u");
    }

    /// An instance of a TorchScript class.
    pub fn object(&mut self, class: &str, attributes: impl FnOnce(&mut Self)) {
        self.global("__torch__", class);
        self.opcodes(b")\x81");
        self.dict(attributes);
        self.opcodes(b"b");
    }

    /// A tensor whose bytes are the archive's `data/{key}`.
    pub fn tensor(&mut self, entry: &NamedTensor, key: usize, requires_grad: bool) {
        let shape = &entry.shape;
        self.global("torch._utils", "_rebuild_tensor_v2");
        self.tuple(|out| {
            out.tuple(|out| {
                out.string("storage");
                out.global(
                    "torch",
                    entry.by_dtype(["FloatStorage", "DoubleStorage", "LongStorage"]),
                );
                out.string(&key.to_string());
                out.string("cpu");
                out.integer(shape.iter().product());
            });
            out.opcodes(b"Q");
            out.integer(0);
            out.tuple(|out| shape.iter().for_each(|&size| out.integer(size)));
            out.tuple(|out| {
                (1..=shape.len()).for_each(|axis| out.integer(shape[axis..].iter().product()))
            });
            out.boolean(requires_grad);
            out.global("collections", "OrderedDict");
            out.opcodes(b")R");
        });
        self.opcodes(b"Rr");
        self.opcodes(&(key as u32).to_le_bytes());
    }

    /// The very tensor that was written under `key`, from pickle's memo.
    pub fn same_tensor(&mut self, key: usize) {
        self.opcodes(b"j");
        self.opcodes(&(key as u32).to_le_bytes());
    }
}
