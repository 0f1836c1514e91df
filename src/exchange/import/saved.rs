//! Finds the state dicts and the whole modules among the objects that `torch.save` was given.

use super::names::{contains_word, join, last_part};
use super::torch_file::TorchFile;
use super::unpickle::{Id, PickleValue};
use crate::exchange::StateDict;
use crate::util::files;
use crate::util::text::quoted;
use anyhow::{Result, ensure};
use std::fmt;

const MAX_DEPTH: usize = 64;
/// Objects can be shared, so a small file can describe a huge tree. This bounds the bytes of its
/// paths.
const MAX_PATH_BYTES: usize = 1 << 27;
/// Words in the names of tensors that record a training, beside the model.
pub const RECORD_WORDS: [&str; 9] =
    ["example", "loss", "losses", "history", "error", "errors", "metric", "metrics", "curve"];

/// An `nn.Module` that was pickled whole. The file names its class, and does not hold its
/// `forward`.
pub struct PickledModule {
    /// As in `named_modules()`, behind the keys of the checkpoint that lead to it.
    pub path: String,
    /// With its Python module, as `torch.nn.modules.linear.Linear`.
    pub class: String,
    /// The names of its own parameters and of the buffers that a state dict would have.
    pub tensors: Vec<String>,
    pub attributes: Vec<(String, Attribute)>,
    /// Whether a hook runs before or after its `forward`, or that has been replaced.
    pub is_hooked: bool,
    pub children: Vec<PickledModule>,
}

/// A plain attribute of a pickled module, such as `stride`.
#[derive(PartialEq)]
pub enum Attribute {
    Bool(bool),
    Number(f64),
    Text(String),
    Sizes(Vec<usize>),
    /// By its full name, as `torch.nn.functional.relu`.
    Function(String),
    /// The shape of a tensor that a state dict would not have.
    Tensor(Vec<usize>),
    Other,
}

impl fmt::Display for Attribute {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::Bool(flag) => write!(out, "{flag}"),
            Self::Number(number) => write!(out, "{number}"),
            Self::Text(text) | Self::Function(text) => write!(out, "{}", quoted(text)),
            Self::Sizes(sizes) => write!(out, "{sizes:?}"),
            Self::Tensor(_) | Self::Other => write!(out, "an object"),
        }
    }
}

impl PickledModule {
    pub fn class_name(&self) -> &str {
        last_part(&self.class)
    }

    pub fn is_from_torch(&self) -> bool {
        self.class.starts_with("torch.")
    }

    pub fn attribute(&self, name: &str) -> Option<&Attribute> {
        self.attributes.iter().find(|(key, _)| key == name).map(|(_, value)| value)
    }

    pub fn has_weights(&self) -> bool {
        !self.tensors.is_empty() || self.children.iter().any(Self::has_weights)
    }

    /// As `modules()` gives them.
    pub fn with_descendants(&self) -> Vec<&Self> {
        std::iter::once(self).chain(self.children.iter().flat_map(Self::with_descendants)).collect()
    }

    pub fn rename(&mut self, rename: &impl Fn(&str) -> String) {
        self.path = rename(&self.path);
        self.children.iter_mut().for_each(|child| child.rename(rename));
    }
}

/// What a file from `torch.save` holds.
pub struct TorchSaveContents {
    /// The tensors, in the order in which they were saved.
    pub state: StateDict,
    /// The modules that were pickled whole.
    pub modules: Vec<PickledModule>,
    /// The modules that a state dict lists, also those without weights.
    pub module_paths: Vec<String>,
    /// The keys under which it has whole modules or state dicts.
    pub roots: Vec<String>,
}

pub fn read(bytes: &[u8]) -> Result<TorchSaveContents> {
    let file = TorchFile::open(bytes)?;
    let found = TorchSaveContents {
        state: StateDict(Vec::new()),
        modules: Vec::new(),
        module_paths: Vec::new(),
        roots: Vec::new(),
    };
    let mut walk =
        Walk { file: &file, found, ancestors: Vec::new(), path_bytes: 0, tensor_bytes: 0 };
    walk.visit(file.pickle.root, "")?;
    Ok(walk.found)
}

/// A depth-first walk over the pickled objects.
struct Walk<'a> {
    file: &'a TorchFile<'a>,
    found: TorchSaveContents,
    /// The objects that lead to the current one.
    ancestors: Vec<Id>,
    /// The sizes of all paths and of all tensors so far, which are limited.
    path_bytes: usize,
    tensor_bytes: u64,
}

impl Walk<'_> {
    fn visit(&mut self, id: Id, path: &str) -> Result<()> {
        let pickle = &self.file.pickle;
        if self.is_module(id) {
            let module = self.module(id, path)?;
            self.found.roots.push(path.to_owned());
            self.found.modules.extend(module.filter(PickledModule::has_weights));
            return Ok(());
        }
        let is_optimizer = pickle.entry(id, "param_groups").is_some();
        if is_optimizer || self.ancestors.contains(&id) || self.ancestors.len() > MAX_DEPTH {
            return Ok(());
        }
        self.ancestors.push(id);
        self.visit_entries(id, path)?;
        // A list may hold state dicts. The tensors directly in it have no names, and are no
        // weights.
        for (index, &item) in pickle.items(id).iter().enumerate() {
            if pickle.object(item).is_some() && !self.file.is_tensor(item) {
                let path = self.path(path, &index.to_string())?;
                self.visit(item, &path)?;
            }
        }
        self.ancestors.pop();
        Ok(())
    }

    fn visit_entries(&mut self, dict: Id, path: &str) -> Result<()> {
        let file = self.file;
        let entries = file.pickle.entries(dict);
        let is_parameter = |(key, value): &(String, Id)| {
            let name = last_part(key);
            file.is_tensor(*value) && matches!(name, "weight" | "bias" | "weight_ih_l0")
        };
        let is_state_dict = entries.iter().any(is_parameter);
        if is_state_dict {
            self.found.roots.push(path.to_owned());
        }
        for (key, value) in entries {
            let name = self.path(path, &key)?;
            if !file.is_tensor(value) {
                self.visit(value, &name)?;
                continue;
            }
            // An array beside the model may be its scaling, which must not be lost without a word.
            let is_array =
                file.view(value).is_some_and(|view| view.is_float() && !view.shape.is_empty());
            if is_state_dict || (is_array && !contains_word(&name, &RECORD_WORDS)) {
                self.read_tensor(name, value)?;
            }
        }
        if let Some(metadata) = file.pickle.attribute(dict, "_metadata") {
            for (module, _) in file.pickle.entries(metadata) {
                let module = self.path(path, &module)?;
                self.found.module_paths.push(module);
            }
        }
        Ok(())
    }

    fn is_module(&self, id: Id) -> bool {
        self.file.pickle.attribute(id, "_modules").is_some()
    }

    /// Also reads its tensors, as `state_dict()` would give them. A loss or a metric is left out.
    fn module(&mut self, id: Id, path: &str) -> Result<Option<PickledModule>> {
        let pickle = &self.file.pickle;
        let class = pickle.class(id).unwrap_or("unknown").to_owned();
        if class.starts_with("torch.nn.modules.loss.") || class.starts_with("torchmetrics.") {
            return Ok(None);
        }
        ensure!(
            !self.ancestors.contains(&id) && self.ancestors.len() <= MAX_DEPTH,
            "its modules contain themselves, or are nested over {MAX_DEPTH} deep"
        );
        let dict =
            |name| pickle.attribute(id, name).map_or(Vec::new(), |dict| pickle.entries(dict));
        let mut module = PickledModule {
            path: path.to_owned(),
            class,
            tensors: Vec::new(),
            attributes: Vec::new(),
            is_hooked: !dict("_forward_hooks").is_empty()
                || !dict("_forward_pre_hooks").is_empty()
                || pickle.attribute(id, "forward").is_some(),
            children: Vec::new(),
        };
        let state = pickle.object(id).and_then(|object| object.state);
        for (name, value) in state.map_or(Vec::new(), |state| pickle.entries(state)) {
            self.path(path, &name)?;
            if name != "training" && !name.starts_with('_') {
                module.attributes.push((name, self.attribute(value)));
            }
        }
        let unsaved = self.non_persistent_buffers(id);
        for (name, value) in [dict("_parameters"), dict("_buffers")].concat() {
            let full_name = self.path(path, &name)?;
            if unsaved.contains(&name) {
                module.attributes.push((name, self.attribute(value)));
            } else if self.file.is_tensor(value) {
                self.read_tensor(full_name, value)?;
                module.tensors.push(name);
            }
        }
        self.ancestors.push(id);
        for (name, child) in dict("_modules") {
            let path = self.path(path, &name)?;
            if !matches!(pickle.value(child), PickleValue::None) {
                module.children.extend(self.module(child, &path)?);
            }
        }
        self.ancestors.pop();
        let is_loss = module.class.ends_with("Loss") && !module.has_weights();
        Ok((!is_loss).then_some(module))
    }

    fn non_persistent_buffers(&self, module: Id) -> Vec<String> {
        let pickle = &self.file.pickle;
        let set = pickle.attribute(module, "_non_persistent_buffers_set");
        let Some(set) = set.and_then(|set| pickle.object(set)) else { return Vec::new() };
        // Before protocol 4, a set is made by a call on a list.
        let names = set.arguments.first().map_or(&set.items[..], |&list| pickle.items(list));
        names.iter().filter_map(|&name| pickle.text(name)).map(str::to_owned).collect()
    }

    fn attribute(&self, id: Id) -> Attribute {
        let pickle = &self.file.pickle;
        let object = match pickle.value(id) {
            PickleValue::Bool(flag) => return Attribute::Bool(*flag),
            PickleValue::Int(number) => return Attribute::Number(*number as f64),
            PickleValue::Float(number) => return Attribute::Number(*number),
            PickleValue::Text(text) => return Attribute::Text(text.clone()),
            PickleValue::Global(name) => return Attribute::Function(name.clone()),
            PickleValue::None | PickleValue::Persistent(_) | PickleValue::Other => {
                return Attribute::Other;
            }
            PickleValue::Object(object) => object,
        };
        if let Some(view) = self.file.view(id) {
            return Attribute::Tensor(view.shape);
        }
        let function = match (pickle.class(id).map(last_part), &object.arguments[..]) {
            // A built-in function such as `torch.tanh` is saved as `getattr(its class, "tanh")`.
            (Some("getattr"), &[owner, name]) => {
                pickle.global(owner).zip(pickle.text(name)).map(|(owner, name)| join(owner, name))
            }
            // What `functools.partial` has bound makes it another function than the one it wraps.
            (Some("partial"), &[inner]) => pickle.global(inner).map(|name| format!("{name}(*)")),
            _ => None,
        };
        let sizes = || pickle.sizes(id).map(Attribute::Sizes);
        function.map(Attribute::Function).or_else(sizes).unwrap_or(Attribute::Other)
    }

    fn read_tensor(&mut self, name: String, id: Id) -> Result<()> {
        let entry = self.file.read(name, id)?;
        self.tensor_bytes += entry.bytes().len() as u64;
        self.found.state.0.push(entry);
        files::check_size(self.tensor_bytes)
    }

    /// Joins a path, and counts it towards the limit.
    fn path(&mut self, parent: &str, name: &str) -> Result<String> {
        let path = join(parent, name);
        self.path_bytes += path.len() + 1;
        ensure!(self.path_bytes <= MAX_PATH_BYTES, "it holds too many objects");
        Ok(path)
    }
}
