//! PyTorch's zip archives: a TorchScript module with real parameters, and a state dict.
//!
//! Tracing would give one method with the weights frozen as constants, so the archive is written
//! from the plan.

use super::classes::PythonClass;
use super::pickle::PickleWriter;
use super::{PortableModel, method_bodies};
use crate::exchange::StateDict;
use crate::nn::Layer;
use anyhow::Result;
use std::io::{Cursor, Write};
use zip::write::SimpleFileOptions;

/// The bytes of a state dict, for `torch.load(weights_only=True)`.
pub fn state_dict(model: &PortableModel) -> Result<Vec<u8>> {
    let state = &model.state;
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
    let classes = LayerClasses::of(model);
    let data = PickleWriter::of(|out| {
        out.object("Autoencoder", |out| {
            write_attributes(out, state, "");
            for ((half, layers), class) in model.plan.halves().into_iter().zip(HALVES) {
                out.string(half);
                out.object(class, |out| {
                    write_attributes(out, state, &format!("{half}."));
                    for (index, &layer) in layers.iter().enumerate() {
                        out.string(&index.to_string());
                        out.object(classes.name(layer), |out| {
                            write_attributes(out, state, &format!("{half}.{index}."));
                            write_tied_weight(out, state, layer);
                        });
                    }
                });
            }
        });
    });
    let code = code(model, &classes);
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

/// Writes the attributes of the module whose tensors have this `prefix`, and no further dot.
fn write_attributes(out: &mut PickleWriter, state: &StateDict, prefix: &str) {
    for (key, entry) in state.0.iter().enumerate() {
        if let Some(name) = entry.name.strip_prefix(prefix).filter(|name| !name.contains('.')) {
            out.string(name);
            out.tensor(entry, key, !prefix.is_empty());
        }
    }
    out.string("training");
    out.boolean(false);
}

/// Gives a tied layer the encoder's weight, as the same tensor.
fn write_tied_weight(out: &mut PickleWriter, state: &StateDict, layer: Layer) {
    let Some(place) = tied_to(layer) else { return };
    let source = format!("encoder.{place}.weight");
    if let Some(key) = state.0.iter().position(|entry| entry.name == source) {
        out.string("weight");
        out.same_tensor(key);
    }
}

/// The class names of the two halves.
const HALVES: [&str; 2] = ["Encoder", "Decoder"];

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

fn tied_to(layer: Layer) -> Option<usize> {
    layer.link()?.tied
}

/// The TorchScript class of one layer.
struct LayerClass {
    layer: Layer,
    name: String,
    source: String,
}

/// Sizes are part of the source, so two layers of one kind may need two classes.
struct LayerClasses(Vec<LayerClass>);

impl LayerClasses {
    fn of(model: &PortableModel) -> Self {
        let mut classes: Vec<LayerClass> = Vec::new();
        for layer in model.plan.layers() {
            let PythonClass { name: stem, expression, .. } = PythonClass::of(layer);
            let parameters: Vec<_> =
                layer.parameters().0.into_iter().map(|(name, _)| name).collect();
            // A tied weight is a plain attribute, so that the state dict holds it once.
            let shared = tied_to(layer).map_or("", |_| "  weight : Tensor\n");
            let numbered = |number: usize| {
                let name = if number == 1 { stem.to_owned() } else { format!("{stem}_{number}") };
                let forward = method(&name, "forward", "x", &format!("    return {expression}\n"));
                let source = class(&name, &parameters, &[], &format!("{shared}{forward}"));
                LayerClass { layer, name, source }
            };
            let is_free = |new: &LayerClass| {
                classes.iter().all(|old| old.name != new.name || old.source == new.source)
            };
            let class = (1..).map(numbered).find(is_free).expect("the names do not end");
            classes.push(class);
        }
        Self(classes)
    }

    fn name(&self, layer: Layer) -> &str {
        self.0.iter().find(|class| class.layer == layer).map_or("", |class| &class.name)
    }
}

/// The source of all classes, which the archive holds as `code/__torch__.py`.
fn code(model: &PortableModel, classes: &LayerClasses) -> String {
    let distinct: std::collections::BTreeSet<_> =
        classes.0.iter().map(|class| class.source.as_str()).collect();
    let mut code: String = distinct.into_iter().collect();
    let mut members = String::new();
    for ((half, layers), name) in model.plan.halves().into_iter().zip(HALVES) {
        let mut children = String::new();
        let mut body = String::new();
        for (index, &layer) in layers.iter().enumerate() {
            children +=
                &format!("  __annotations__[\"{index}\"] = __torch__.{}\n", classes.name(layer));
            body += &format!("    x = getattr(self, \"{index}\").forward(x)\n");
        }
        let forward = method(name, "forward", "x", &(body + "    return x\n"));
        code += &class(name, &[], &[], &(children + &forward));
        members += &format!("  {half} : __torch__.{name}\n");
    }
    let [encode, decode, forward] = method_bodies::bodies(model, "    ", ".forward");
    for (name, argument, body) in
        [("encode", "x", &encode[..]), ("decode", "codes", &decode), ("forward", "x", &forward)]
    {
        members += &method("Autoencoder", name, argument, body);
    }
    let buffers: Vec<_> = model.state.buffers().map(|entry| entry.name.as_str()).collect();
    code + &class("Autoencoder", &[], &buffers, &members)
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
