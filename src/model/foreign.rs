//! The keys of the module that a model was imported from, under which its weights can go back.

use safetensors::Dtype;
use serde::{Deserialize, Serialize};

/// One entry of that module's state dict.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct ForeignKey {
    /// Its name there.
    pub key: String,
    /// Its shape there.
    pub shape: Vec<usize>,
    /// Where its values are here.
    #[serde(flatten)]
    pub values: ForeignValues,
}

/// Where the values of a [`ForeignKey`] are.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(untagged)]
pub enum ForeignValues {
    /// In one of the network's tensors. The two heads of a variational encoder share one.
    Own {
        /// The tensor's index in the plan's parameters.
        parameter: usize,
        /// The index of the first of its values, in row-major order.
        offset: usize,
        /// Whether the module holds the matrix transposed.
        transposed: bool,
        /// Ours are so many times the module's: 2 for a head that gives log deviations.
        factor: f32,
    },
    /// In no layer, such as a count of batches. They go back as they came.
    Unused {
        /// Their type.
        dtype: Dtype,
        /// Their little-endian bytes.
        base64: String,
    },
}
