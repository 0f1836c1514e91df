//! A state dict: named tensors, as PyTorch sees a model.

use crate::data::Schema;
use crate::methods::words::{Vocabulary, WordVectors};
use crate::nn::{Buffer, Network, ParameterInfo, Plan, Preprocess, Weights};
use crate::util::text;
use anyhow::{Context, Result, bail, ensure};
use half::{bf16, f16};
use ndarray::ArrayD;
use safetensors::tensor::TensorView;
use safetensors::{Dtype, SafeTensors};

/// One entry of a state dict.
#[derive(Clone)]
pub struct NamedTensor {
    pub name: String,
    pub shape: Vec<usize>,
    pub values: Buffer,
}

impl NamedTensor {
    /// From little-endian bytes. Half precision is widened.
    pub fn decode(name: String, shape: Vec<usize>, dtype: Dtype, bytes: &[u8]) -> Result<Self> {
        fn cells<const N: usize, T>(bytes: &[u8], decode: impl Fn([u8; N]) -> T) -> Vec<T> {
            bytes.as_chunks().0.iter().copied().map(decode).collect()
        }
        let values = match dtype {
            Dtype::F16 => Buffer::F32(cells(bytes, |cell| f16::from_le_bytes(cell).into())),
            Dtype::BF16 => Buffer::F32(cells(bytes, |cell| bf16::from_le_bytes(cell).into())),
            Dtype::F32 => Buffer::F32(cells(bytes, f32::from_le_bytes)),
            Dtype::F64 => Buffer::F64(cells(bytes, f64::from_le_bytes)),
            Dtype::I64 => Buffer::I64(cells(bytes, i64::from_le_bytes)),
            other => {
                bail!("{} has the dtype {other:?}; weights must be floats", text::quoted(&name))
            }
        };
        Ok(Self { name, shape, values })
    }

    pub fn bytes(&self) -> &[u8] {
        match &self.values {
            Buffer::F32(values) => bytemuck::cast_slice(values),
            Buffer::F64(values) => bytemuck::cast_slice(values),
            Buffer::I64(values) => bytemuck::cast_slice(values),
        }
    }

    /// Picks by the dtype among `[float32, float64, int64]`.
    pub fn by_dtype<T>(&self, [single, double, long]: [T; 3]) -> T {
        match self.values {
            Buffer::F32(_) => single,
            Buffer::F64(_) => double,
            Buffer::I64(_) => long,
        }
    }

    /// The values in f64.
    pub(super) fn widened(self) -> Vec<f64> {
        match self.values {
            Buffer::F32(values) => values.into_iter().map(f64::from).collect(),
            Buffer::F64(values) => values,
            Buffer::I64(values) => values.into_iter().map(|value| value as f64).collect(),
        }
    }

    pub fn into_array(self) -> Result<ArrayD<f32>> {
        let shape = self.shape.clone();
        let values = match self.values {
            Buffer::F32(values) => values,
            _ => self.widened().into_iter().map(|value| value as f32).collect(),
        };
        Ok(ArrayD::from_shape_vec(shape, values)?)
    }

    /// `"encoder.0.weight" [50, 784]`.
    pub fn describe(&self) -> String {
        format!("{} {:?}", text::quoted(&self.name), self.shape)
    }
}

/// Named tensors, as PyTorch's `state_dict` gives them.
/// A name with a dot is a parameter of some layer, and one without is a buffer of the
/// preprocessing.
pub struct StateDict(pub(super) Vec<NamedTensor>);

impl StateDict {
    /// Its entries, in their order.
    pub fn into_entries(self) -> Vec<NamedTensor> {
        self.0
    }

    /// The keys, in their order.
    pub fn keys(&self) -> Vec<String> {
        self.0.iter().map(|entry| entry.name.clone()).collect()
    }

    /// The buffers of the preprocessing, then the parameters.
    pub fn of(network: &Network) -> Self {
        let mut state = Self::of_buffers(network.preprocess());
        state.0.extend(Self::of_parameters(network.plan(), network.weights()).0);
        state
    }

    pub(super) fn of_buffers(preprocess: &Preprocess) -> Self {
        let features = preprocess.schema.features();
        let buffer = |(name, values): (&str, Buffer)| {
            let mut shape = vec![features];
            shape.extend(Preprocess::MATRICES.contains(&name).then(|| values.count() / features));
            NamedTensor { name: name.into(), shape, values }
        };
        Self(preprocess.buffers().into_iter().map(buffer).collect())
    }

    pub(super) fn of_parameters(plan: &Plan, weights: &Weights) -> Self {
        let entry = |(ParameterInfo { name, shape, .. }, array): (_, &ArrayD<f32>)| NamedTensor {
            name,
            shape,
            values: Buffer::F32(array.iter().copied().collect()),
        };
        Self(plan.parameters().into_iter().zip(weights).map(entry).collect())
    }

    pub(super) fn buffers(&self) -> impl Iterator<Item = &NamedTensor> {
        self.0.iter().filter(|entry| !entry.name.contains('.'))
    }

    /// Removes the entry of this name.
    pub(super) fn take(&mut self, name: &str) -> Option<NamedTensor> {
        Some(self.0.remove(self.0.iter().position(|entry| entry.name == name)?))
    }

    pub(super) fn describe(&self) -> String {
        let shown: Vec<_> = self.0.iter().take(40).map(NamedTensor::describe).collect();
        shown.join(", ") + if self.0.len() > shown.len() { ", ..." } else { "" }
    }

    /// The network that `plan` describes. Fails if an entry is missing, or is left over.
    pub fn into_network(mut self, schema: Schema, plan: Plan) -> Result<Network> {
        let preprocess =
            Preprocess::from_buffers(schema, |name| self.take(name).map(NamedTensor::widened))?;
        let array = |name: String| {
            self.take(&name).with_context(|| format!("{name} is missing"))?.into_array()
        };
        let weights = plan
            .parameters()
            .into_iter()
            .map(|parameter| parameter.name)
            .map(array)
            .collect::<Result<_>>()?;
        ensure!(self.0.is_empty(), "the model has no place for {}", self.describe());
        Network::new(preprocess, plan, weights)
    }

    /// The word vectors that its two tables give.
    pub fn into_words(mut self, vocabulary: Vocabulary) -> Result<WordVectors> {
        let [vectors, outputs] = ["encoder.0.weight", "decoder.0.weight"].map(|name| {
            let entry = self.take(name).with_context(|| format!("{name} is missing"))?;
            anyhow::Ok(entry.into_array()?.into_dimensionality()?)
        });
        WordVectors::new(vocabulary, [vectors?, outputs?])
    }

    /// The bytes of a safetensors file.
    pub fn to_safetensors(&self) -> Result<Vec<u8>> {
        let mut views = Vec::new();
        for entry in &self.0 {
            let dtype = entry.by_dtype([Dtype::F32, Dtype::F64, Dtype::I64]);
            views.push((&entry.name, TensorView::new(dtype, entry.shape.clone(), entry.bytes())?));
        }
        Ok(safetensors::serialize(views, None)?)
    }

    /// In the order of their names.
    pub fn from_safetensors(bytes: &[u8]) -> Result<Self> {
        let mut views = SafeTensors::deserialize(bytes)
            .context("truncated, damaged or not a safetensors file")?
            .tensors();
        views.sort_by(|a, b| a.0.cmp(&b.0));
        let entry = |(name, view): (String, TensorView)| {
            NamedTensor::decode(name, view.shape().to_vec(), view.dtype(), view.data())
        };
        views.into_iter().map(entry).collect::<Result<_>>().map(Self)
    }
}
