//! Reads an ONNX file, and the values of its tensors.

use super::tensor::{Budget, Tensor, count, sizes};
use crate::exchange::onnx_proto::{self as proto, GraphProto, ModelProto, TensorProto};
use crate::util::files::{self, Source};
use crate::util::text::quoted;
use anyhow::{Context, Result, bail, ensure};
use half::{bf16, f16};
use prost::Message;
use std::collections::HashMap;
use std::io::{Read, Seek, SeekFrom};
use std::path::{Component, Path, PathBuf};

/// Before this, several operators had other defaults and other inputs.
const OLDEST_OPSET: i64 = 9;

/// What of a file is needed to read its operators and tensors.
pub struct OnnxFile {
    /// The version of the standard operators.
    pub opset: i64,
    folder: PathBuf,
    /// The bytes taken so far from each file of weights.
    bytes_read: HashMap<String, u64>,
}

pub fn is_standard(domain: &str) -> bool {
    matches!(domain, "" | "ai.onnx")
}

impl OnnxFile {
    pub fn open(path: &Path) -> Result<(Self, GraphProto)> {
        const DAMAGED: &str = "truncated, damaged or not an ONNX file";
        let bytes = Source::open(path)?.into_bytes()?;
        let model = ModelProto::decode(&bytes[..]).ok().context(DAMAGED)?;
        let opset =
            model.opsets.iter().find(|it| is_standard(&it.domain)).context(DAMAGED)?.version;
        ensure!(
            opset >= OLDEST_OPSET,
            "its opset is {opset}; export it with {OLDEST_OPSET} or later"
        );
        let folder = path.parent().unwrap_or(Path::new("")).to_owned();
        Ok((Self { opset, folder, bytes_read: HashMap::new() }, model.graph.context(DAMAGED)?))
    }

    pub fn tensor(&mut self, stored: &TensorProto, budget: &mut Budget) -> Result<Tensor> {
        let tensor =
            self.decode(stored).with_context(|| format!("the tensor {}", quoted(&stored.name)))?;
        budget.allow_for(tensor.values.len());
        Ok(tensor)
    }

    fn decode(&mut self, stored: &TensorProto) -> Result<Tensor> {
        fn cells<const N: usize>(bytes: &[u8], decode: impl Fn([u8; N]) -> f64) -> Vec<f64> {
            bytes.as_chunks().0.iter().copied().map(decode).collect()
        }
        let shape = sizes(&stored.shape)?;
        let (width, is_integer) = match stored.dtype {
            proto::BOOL => (1, true),
            proto::FLOAT16 | proto::BFLOAT16 => (2, false),
            proto::FLOAT32 => (4, false),
            proto::INT32 => (4, true),
            proto::FLOAT64 => (8, false),
            proto::INT64 => (8, true),
            other => bail!("it is quantized or of an unusual type, with ONNX's code {other}"),
        };
        let external = self.external_bytes(stored, count(&shape)? as u64 * width)?;
        let bytes = external.as_deref().unwrap_or(&stored.bytes);
        let small = stored.small_integers.iter();
        let values = match (stored.dtype, bytes.is_empty()) {
            (proto::FLOAT32, true) => stored.floats.iter().map(|&it| it.into()).collect(),
            (proto::FLOAT64, true) => stored.doubles.clone(),
            (proto::INT64, true) => stored.integers.iter().map(|&it| it as f64).collect(),
            (proto::FLOAT16, true) => small.map(|&it| f16::from_bits(it as u16).into()).collect(),
            (proto::BFLOAT16, true) => small.map(|&it| bf16::from_bits(it as u16).into()).collect(),
            (_, true) => small.map(|&it| it.into()).collect(),
            (proto::FLOAT16, _) => cells(bytes, |it| f16::from_le_bytes(it).into()),
            (proto::BFLOAT16, _) => cells(bytes, |it| bf16::from_le_bytes(it).into()),
            (proto::FLOAT32, _) => cells(bytes, |it| f32::from_le_bytes(it).into()),
            (proto::FLOAT64, _) => cells(bytes, f64::from_le_bytes),
            (proto::INT32, _) => cells(bytes, |it| i32::from_le_bytes(it).into()),
            (proto::INT64, _) => cells(bytes, |it| i64::from_le_bytes(it) as f64),
            _ => cells(bytes, |[it]| it.into()),
        };
        Ok(Tensor { is_integer, ..Tensor::new(shape, values)? })
    }

    /// The `length` bytes of a tensor that lies in another file. A graph may name only a plain file
    /// of its own folder, so that it cannot bring the user's other files into a model.
    fn external_bytes(&mut self, stored: &TensorProto, length: u64) -> Result<Option<Vec<u8>>> {
        let entry = |key: &str| stored.external.iter().find(|it| it.key == key).map(|it| &it.value);
        let Some(name) = entry("location") else { return Ok(None) };
        let shown = quoted(name);
        let parts = Path::new(name).components().filter(|part| *part != Component::CurDir);
        let [Component::Normal(plain)] = Vec::from_iter(parts)[..] else {
            bail!("its values are in {shown}, and must be in the graph's own folder")
        };
        let path = self.folder.join(plain);
        let metadata = path.symlink_metadata().with_context(|| {
            format!("its values are in {shown}, which must lie beside the graph")
        })?;
        ensure!(metadata.is_file(), "its values are in {shown}, which is a link or no plain file");
        let offset = entry("offset").map_or(Ok(0), |it| it.parse::<u64>())?;
        let total = self.bytes_read.entry(plain.to_string_lossy().into()).or_default();
        *total += length;
        // Tensors may share their bytes, but not so often that a small file fills the memory.
        ensure!(
            entry("length").is_none_or(|given| given.parse() == Ok(length))
                && offset.saturating_add(length) <= metadata.len()
                && *total / 4 <= metadata.len(),
            "{shown} is truncated, or belongs to another graph"
        );
        files::check_size(*total)?;
        let mut file = std::fs::File::open(path)?;
        let mut bytes = vec![0; length as usize];
        file.seek(SeekFrom::Start(offset))?;
        file.read_exact(&mut bytes)?;
        Ok(Some(bytes))
    }
}
