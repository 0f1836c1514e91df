//! PyTorch's zip archives: a TorchScript module with real parameters, and a state dict.
//!
//! Tracing would give one method with the weights frozen as constants, so the archive is written
//! from the plan.

use super::classes::PythonClass;
use super::pickle::PickleWriter;
use super::portable::ExportedLayer;
use super::{PortableModel, method_bodies};
use crate::exchange::StateDict;
use crate::nn::Layer;
use anyhow::Result;
use std::collections::{BTreeSet, HashSet};
use std::io::{Cursor, Write};
use zip::write::SimpleFileOptions;

/// The bytes of a state dict, for `torch.load(weights_only=True)`.
pub fn state_dict(state: &StateDict) -> Result<Vec<u8>> {
    let data = PickleWriter::of(|out| {
        out.dict(|out| {
            for (key, entry) in state.0.iter().enumerate() {
                out.string(&entry.name);
                out.tensor(entry, key, false);
            }
        });
    });
    archive(state, &[("data.pkl", &data)])
}

/// The bytes of a TorchScript module, for `torch.jit.load`.
pub fn torchscript(model: &PortableModel) -> Result<Vec<u8>> {
    let state = &model.state;
    let mut classes = Classes::default();
    let halves = model.halves().into_iter().zip(["Encoder", "Decoder"]);
    let halves =
        halves.map(|((half, layers), class)| classes.sequence(half, class, &mut layers.iter()));
    let children = halves.collect();
    let root = classes.root(model, children);
    let parameters = model.plan.parameters().into_iter();
    let trained = HashSet::from_iter(parameters.filter(|it| it.is_trained).map(|it| it.name));
    let data = PickleWriter::of(|out| root.write(out, state, &trained));
    let code = classes.source();
    let constants = PickleWriter::of(|out| out.tuple(|_| ()));
    archive(
        state,
        &[
            ("data.pkl", &data),
            ("constants.pkl", &constants),
            ("code/__torch__.py", code.as_bytes()),
        ],
    )
}

/// One module in the archive's tree.
struct ScriptModule {
    /// Such as `encoder.2`. That of the root is empty.
    path: String,
    class: String,
    children: Vec<ScriptModule>,
    /// The path of the module whose weight it uses.
    tied_to: Option<String>,
}

impl ScriptModule {
    /// Its attribute's name in its parent.
    fn name(&self) -> &str {
        self.path.rsplit('.').next().unwrap_or_default()
    }

    /// `trained` names the tensors that are parameters, and not buffers.
    fn write(&self, out: &mut PickleWriter, state: &StateDict, trained: &HashSet<String>) {
        out.object(&self.class, |out| {
            for (key, entry) in state.0.iter().enumerate() {
                let (owner, name) = entry.name.rsplit_once('.').unwrap_or(("", &entry.name));
                if owner == self.path {
                    out.string(name);
                    out.tensor(entry, key, trained.contains(&entry.name));
                }
            }
            out.string("training");
            out.boolean(false);
            // A tied layer gets the encoder's weight, as the same tensor.
            let source = self.tied_to.as_ref().map(|path| format!("{path}.weight"));
            if let Some(key) = state.0.iter().position(|it| Some(&it.name) == source.as_ref()) {
                out.string("weight");
                out.same_tensor(key);
            }
            for child in &self.children {
                out.string(child.name());
                child.write(out, state, trained);
            }
        });
    }

    /// Its line among the members of its parent's class.
    fn declaration(&self) -> String {
        match self.name().parse::<usize>() {
            Ok(index) => format!("  __annotations__[\"{index}\"] = __torch__.{}\n", self.class),
            Err(_) => format!("  {} : __torch__.{}\n", self.name(), self.class),
        }
    }
}

/// The TorchScript source of a class.
fn class(name: &str, parameters: &[&str], buffers: &[&str], members: &str) -> String {
    let tensors: String =
        parameters.iter().chain(buffers).map(|name| format!("  {name} : Tensor\n")).collect();
    format!(
        "class {name}(Module):\n  __parameters__ = {parameters:?}\n  __buffers__ = {buffers:?}\n{tensors}  training : bool\n{members}"
    )
}

fn method(class: &str, name: &str, argument: &str, body: &str) -> String {
    format!("  def {name}(self: __torch__.{class}, {argument}: Tensor) -> Tensor:\n{body}")
}

/// The classes of the modules. Sizes are part of the source, so two layers of one kind may need two.
#[derive(Default)]
struct Classes {
    /// The source and the name of each, for modules without children and with them.
    leaves: BTreeSet<(String, String)>,
    containers: Vec<(String, String)>,
}

impl Classes {
    /// The name of the class that `source` makes from a name. It is `stem`, numbered if that is taken.
    fn add(&mut self, stem: &str, is_leaf: bool, source: impl Fn(&str) -> String) -> String {
        let numbered = |number: usize| {
            let name = if number == 1 { stem.to_owned() } else { format!("{stem}_{number}") };
            (source(&name), name)
        };
        let known = || self.leaves.iter().chain(&self.containers);
        let is_free = |new: &(String, String)| known().all(|old| old.1 != new.1 || old == new);
        let class = (1..).map(numbered).find(is_free).expect("the names do not end");
        if is_leaf {
            self.leaves.insert(class.clone());
        } else if !self.containers.contains(&class) {
            self.containers.push(class.clone());
        }
        class.1
    }

    /// An `nn.Sequential` of the `layers` up to their end, or to the next mark of the block around it.
    fn sequence(
        &mut self,
        path: &str,
        stem: &str,
        layers: &mut std::slice::Iter<ExportedLayer>,
    ) -> ScriptModule {
        let mut children = Vec::new();
        while let Some(next) =
            layers.next().filter(|it| !matches!(it.layer, Layer::Shortcut | Layer::Add))
        {
            children.push(self.module(next, layers));
        }
        let members: String = children.iter().map(ScriptModule::declaration).collect();
        let call = |child: &ScriptModule| {
            format!("    x = getattr(self, \"{}\").forward(x)\n", child.name())
        };
        let body = children.iter().map(call).collect::<String>() + "    return x\n";
        let source = |name: &str| {
            class(name, &[], &[], &(members.clone() + &method(name, "forward", "x", &body)))
        };
        ScriptModule {
            path: path.into(),
            class: self.add(stem, false, source),
            children,
            tied_to: None,
        }
    }

    /// The module of one layer. A residual block takes its own layers from the `following` ones.
    fn module(
        &mut self,
        exported: &ExportedLayer,
        following: &mut std::slice::Iter<ExportedLayer>,
    ) -> ScriptModule {
        let ExportedLayer { layer, path, tied_to, input, .. } = exported;
        let parts: &[&str] = if *layer == Layer::Residual { &["body", "shortcut"] } else { &[] };
        let part = |name| self.sequence(&format!("{path}.{name}"), "Sequential", following);
        let children = Vec::from_iter(parts.iter().map(part));
        let mut members: String = children.iter().map(ScriptModule::declaration).collect();
        // A tied weight is a plain attribute, so that the state dict holds it once.
        members += tied_to.as_ref().map_or("", |_| "  weight : Tensor\n");

        let tensors = layer.parameters();
        let [parameters, buffers] = [true, false].map(|is_trained| {
            Vec::from_iter(
                tensors.iter().filter(|it| it.is_trained == is_trained).map(|it| it.name.as_str()),
            )
        });
        let PythonClass { name: stem, expression, .. } =
            PythonClass::of(*layer, input.len(), tied_to.as_deref());
        let source = |name: &str| {
            let forward = method(name, "forward", "x", &format!("    return {expression}\n"));
            class(name, &parameters, &buffers, &format!("{members}{forward}"))
        };
        let class = self.add(&stem, children.is_empty(), source);
        ScriptModule { path: path.clone(), class, children, tied_to: tied_to.clone() }
    }

    /// The whole model, whose `children` are the two halves.
    fn root(&mut self, model: &PortableModel, children: Vec<ScriptModule>) -> ScriptModule {
        let mut members: String = children.iter().map(ScriptModule::declaration).collect();
        let [encode, decode, forward] = method_bodies::bodies(model, "    ", ".forward");
        for (name, argument, body) in
            [("encode", "x", &encode[..]), ("decode", "codes", &decode), ("forward", "x", &forward)]
        {
            members += &method("Autoencoder", name, argument, body);
        }
        let buffers: Vec<_> = model.state.buffers().map(|entry| entry.name.as_str()).collect();
        let class = self.add("Autoencoder", false, |name| class(name, &[], &buffers, &members));
        ScriptModule { path: String::new(), class, children, tied_to: None }
    }

    /// What the archive holds as `code/__torch__.py`.
    fn source(&self) -> String {
        self.leaves.iter().chain(&self.containers).map(|(source, _)| source.as_str()).collect()
    }
}

/// A zip file as `torch.save` writes it: the `records`, and each tensor's bytes under its index.
fn archive(state: &StateDict, records: &[(&str, &[u8])]) -> Result<Vec<u8>> {
    let mut zip = zip::ZipWriter::new(Cursor::new(Vec::new()));
    let options = SimpleFileOptions::DEFAULT
        .compression_method(zip::CompressionMethod::Stored)
        .with_alignment(64);
    let fixed = [("version", &b"3\n"[..]), ("byteorder", b"little")];
    let named = records.iter().chain(&fixed).map(|&(name, bytes)| (name.to_owned(), bytes));
    let tensors =
        state.0.iter().enumerate().map(|(key, entry)| (format!("data/{key}"), entry.bytes()));
    for (name, bytes) in named.chain(tensors) {
        zip.start_file(format!("model/{name}"), options)?;
        zip.write_all(bytes)?;
    }
    Ok(zip.finish()?.into_inner())
}
