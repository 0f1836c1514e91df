//! The tensors of one module of a model that was trained elsewhere.

use crate::exchange::state::NamedTensor;

/// The tensors of one foreign module, by the last part of their names.
#[derive(Clone)]
pub struct ForeignModule {
    /// As in `named_modules()`.
    pub path: String,
    /// The name by which it is ordered. The layers of a stacked LSTM share a path, and differ in
    /// this.
    pub name: String,
    pub tensors: Vec<(String, NamedTensor)>,
    /// Whether it is the two heads of a variational encoder, joined.
    pub is_head: bool,
}

impl ForeignModule {
    pub fn tensor(&self, name: &str) -> Option<&NamedTensor> {
        self.tensors.iter().find(|(key, _)| key == name).map(|(_, entry)| entry)
    }

    pub fn shape(&self, name: &str) -> Option<&[usize]> {
        self.tensor(name).map(|entry| &entry.shape[..])
    }

    pub fn is_linear(&self) -> bool {
        matches!(self.shape("weight"), Some([_, _]))
    }

    pub fn is_convolution(&self) -> bool {
        matches!(self.shape("weight"), Some([_, _, _, _]))
    }

    /// The units or channels that it gives, if it is in an encoder.
    pub fn width(&self) -> Option<usize> {
        self.shape("weight")
            .and_then(<[_]>::first)
            .or_else(|| self.shape("weight_hh_l0")?.last())
            .copied()
    }
}
