//! The two containers that `torch.save` writes. Each has a pickle, and beside it the tensors'
//! storages.

use super::unpickle::{Id, PickleValue, Unpickled};
use crate::exchange::state::NamedTensor;
use crate::util::files;
use crate::util::text::quoted;
use anyhow::{Context, Result, bail, ensure};
use ndarray::{ArrayViewD, IxDyn, ShapeBuilder};
use safetensors::Dtype;
use std::borrow::Cow;
use std::collections::HashMap;
use std::io::{Cursor, Read};
use zip::ZipArchive;

/// The start of torch's magic number, with which the format before version 1.6 begins.
const LEGACY_MAGIC: [&[u8]; 2] = [b"\x6c\xfc\x9c\x46\xf9\x20\x6a\xa8", b"1195470371460388"];

/// A file from `torch.save`: its pickle, and the bytes of its tensors.
pub struct TorchFile<'a> {
    pub pickle: Unpickled,
    storages: Storages<'a>,
}

enum Storages<'a> {
    /// Everything lies in one `folder` of the archive.
    Zip {
        archive: ZipArchive<Cursor<&'a [u8]>>,
        folder: String,
    },
    Legacy(HashMap<String, &'a [u8]>),
}

/// A tensor whose values have not been read: a strided view of a storage.
pub struct TensorView {
    storage: Storage,
    offset: usize,
    pub shape: Vec<usize>,
    strides: Vec<usize>,
}

struct Storage {
    key: String,
    /// As `torch.FloatStorage`.
    class: String,
}

impl<'a> TorchFile<'a> {
    pub fn open(bytes: &'a [u8]) -> Result<Self> {
        if bytes.starts_with(b"PK") { Self::open_zip(bytes) } else { Self::open_legacy(bytes) }
    }

    fn open_zip(bytes: &'a [u8]) -> Result<Self> {
        let archive = ZipArchive::new(Cursor::new(bytes)).context("truncated or damaged")?;
        let folder_of = |name: &str| name.strip_suffix("data.pkl").map(str::to_owned);
        let folder = archive.file_names().flatten().find_map(|name| folder_of(&name));
        let folder = folder.context("the archive has no data.pkl")?;
        if let Ok(order) = unzip(&archive, &format!("{folder}byteorder")) {
            ensure!(order == b"little", "it was saved on a big-endian machine");
        }
        let pickle = Unpickled::read(&mut &unzip(&archive, &format!("{folder}data.pkl"))?[..])?;
        Ok(Self { pickle, storages: Storages::Zip { archive, folder } })
    }

    /// Five pickles, and then each storage behind its number of elements.
    fn open_legacy(mut bytes: &'a [u8]) -> Result<Self> {
        let head = &bytes[..bytes.len().min(64)];
        let has_magic = |magic: &&[u8]| head.windows(magic.len()).any(|window| window == *magic);
        ensure!(LEGACY_MAGIC.iter().any(has_magic), "it does not begin as any of them does");
        let _magic = Unpickled::read(&mut bytes)?;
        let _version = Unpickled::read(&mut bytes)?;
        let _machine = Unpickled::read(&mut bytes)?;
        let pickle = Unpickled::read(&mut bytes)?;
        let keys = Unpickled::read(&mut bytes)?;

        let listed = (0..pickle.values().len()).filter_map(|id| Storage::of(&pickle, id));
        let by_key: HashMap<_, _> = listed.map(|storage| (storage.key.clone(), storage)).collect();
        let mut storages = HashMap::new();
        for &key in keys.items(keys.root) {
            let storage = keys.text(key).and_then(|key| by_key.get(key)).context("damaged")?;
            let count =
                usize::from_le_bytes(bytes.split_off(..8).context("truncated")?.try_into()?);
            let length = count.saturating_mul(storage.dtype()?.bitsize() / 8);
            storages.insert(storage.key.clone(), bytes.split_off(..length).context("truncated")?);
        }
        Ok(Self { pickle, storages: Storages::Legacy(storages) })
    }

    /// Whether it is a tensor of any kind, also one that has no [`TensorView`].
    pub fn is_tensor(&self, id: Id) -> bool {
        let is_rebuilder = |name: &str| name.starts_with("torch.") && name.contains("._rebuild_");
        self.pickle.class(id).is_some_and(is_rebuilder)
    }

    /// `None` unless it is a plain, dense tensor or a parameter that holds one.
    pub fn view(&self, mut id: Id) -> Option<TensorView> {
        let pickle = &self.pickle;
        if pickle.class(id)?.starts_with("torch._utils._rebuild_parameter") {
            id = *pickle.object(id)?.arguments.first()?;
        }
        let mut function = pickle.class(id)?;
        let mut arguments = &pickle.object(id)?.arguments[..];
        // A tensor that has attributes, as an `nn.Buffer` does, is wrapped once more.
        if let ("torch._tensor._rebuild_from_type_v2", &[inner, _, inner_arguments, _]) =
            (function, arguments)
        {
            function = pickle.global(inner)?;
            arguments = pickle.items(inner_arguments);
        }
        let is_dense =
            matches!(function, "torch._utils._rebuild_tensor" | "torch._utils._rebuild_tensor_v2");
        // A seventh argument says that the stored values are to be negated or conjugated.
        let &[storage, offset, shape, strides] =
            arguments.first_chunk().filter(|_| is_dense && arguments.len() < 7)?;
        Some(TensorView {
            storage: Storage::of(pickle, storage)?,
            offset: pickle.size(offset)?,
            shape: pickle.sizes(shape)?,
            strides: pickle.sizes(strides)?,
        })
    }

    pub fn read(&self, name: String, id: Id) -> Result<NamedTensor> {
        let unusual = || format!("{} is sparse, quantized or of an unusual type", quoted(&name));
        let view = self.view(id).with_context(unusual)?;
        let dtype = view.storage.dtype().with_context(|| quoted(&name))?;
        let key = &view.storage.key;
        let storage = match &self.storages {
            Storages::Zip { archive, folder } => {
                Cow::Owned(unzip(archive, &format!("{folder}data/{key}"))?)
            }
            Storages::Legacy(storages) => Cow::Borrowed(*storages.get(key).context("damaged")?),
        };
        let outside = || format!("{} does not fit its storage", quoted(&name));
        let bytes = view.gather(&storage, dtype.bitsize() / 8).with_context(outside)?;
        NamedTensor::decode(name, view.shape, dtype, &bytes)
    }
}

impl TensorView {
    pub fn is_float(&self) -> bool {
        matches!(self.storage.dtype(), Ok(Dtype::F16 | Dtype::BF16 | Dtype::F32 | Dtype::F64))
    }

    /// The elements, each of `width` bytes, in row-major order.
    fn gather(&self, storage: &[u8], width: usize) -> Option<Vec<u8>> {
        // The bytes of an element are one more axis.
        let shape = [&self.shape[..], &[width]].concat();
        let strides = self.strides.iter().map(|stride| stride.checked_mul(width)).chain([Some(1)]);
        let strides: Vec<_> = strides.collect::<Option<_>>()?;
        if strides.len() != shape.len()
            || strides.iter().any(|&stride| stride > isize::MAX as usize)
        {
            return None;
        }
        let start = storage.get(self.offset.checked_mul(width)?..)?;
        let view = ArrayViewD::from_shape(IxDyn(&shape).strides(IxDyn(&strides)), start).ok()?;
        // With a stride of zero, a few bytes could claim to be a tensor of any size.
        if view.len() > storage.len().max(1 << 20) {
            return None;
        }
        Some(view.as_slice().map_or_else(|| view.iter().copied().collect(), <[u8]>::to_vec))
    }
}

impl Storage {
    /// From a persistent id: ("storage", class, key, device, number of elements).
    fn of(pickle: &Unpickled, id: Id) -> Option<Self> {
        let PickleValue::Persistent(record) = *pickle.value(id) else { return None };
        let &[kind, class, key] = pickle.items(record).first_chunk()?;
        let class = pickle.global(class)?.to_owned();
        let key = pickle.text(key)?.to_owned();
        (pickle.text(kind)? == "storage").then_some(Self { key, class })
    }

    fn dtype(&self) -> Result<Dtype> {
        Ok(match self.class.rsplit('.').next().unwrap_or_default() {
            "HalfStorage" => Dtype::F16,
            "BFloat16Storage" => Dtype::BF16,
            "FloatStorage" => Dtype::F32,
            "DoubleStorage" => Dtype::F64,
            "LongStorage" => Dtype::I64,
            "IntStorage" => Dtype::I32,
            "ShortStorage" => Dtype::I16,
            "CharStorage" => Dtype::I8,
            "ByteStorage" | "UntypedStorage" => Dtype::U8,
            "BoolStorage" => Dtype::BOOL,
            other => bail!("it has a {}; weights must be floats", quoted(other)),
        })
    }
}

fn unzip(archive: &ZipArchive<Cursor<&[u8]>>, name: &str) -> Result<Vec<u8>> {
    let mut archive = archive.clone();
    let file = archive.by_name(name).with_context(|| quoted(name))?;
    let size = file.size();
    files::check_size(size)?;
    let mut bytes = Vec::new();
    // Reading on to the end makes the archive verify its checksum.
    file.take(size + 1).read_to_end(&mut bytes).with_context(|| quoted(name))?;
    Ok(bytes)
}
