//! PyTorch's zip archives: a TorchScript module with real parameters, and a state dict.
//!
//! Tracing would give one method with the weights frozen as constants, so the archive is written
//! from the plan.

use super::classes::Class;
use super::pickle::Pickle;
use super::{Portable, State, module};
use crate::nn::Layer;
use anyhow::Result;
use std::io::{Cursor, Write};
use zip::write::SimpleFileOptions;

/// For `torch.load(weights_only=True)`.
pub fn state_dict(model: &Portable) -> Result<Vec<u8>> {
    let state = &model.state;
    let data = Pickle::of(|out| {
        out.dict(|out| {
            for (key, entry) in state.0.iter().enumerate() {
                out.string(&entry.name);
                out.tensor(entry, key, false);
            }
        });
    });
    archive(state, &[("data.pkl", &data)])
}

/// For `torch.jit.load`.
pub fn torchscript(model: &Portable) -> Result<Vec<u8>> {
    let state = &model.state;
    // A module's own tensors are those whose names follow its prefix with no further dot.
    let attributes = |out: &mut Pickle, prefix: &str| {
        for (key, entry) in state.0.iter().enumerate() {
            if let Some(name) = entry.name.strip_prefix(prefix).filter(|name| !name.contains('.')) {
                out.string(name);
                out.tensor(entry, key, !prefix.is_empty());
            }
        }
        out.string("training");
        out.boolean(false);
    };
    let classes = LayerClasses::of(model);
    let data = Pickle::of(|out| {
        out.object("Autoencoder", |out| {
            attributes(out, "");
            for ((half, layers), class) in model.plan.halves().into_iter().zip(HALVES) {
                out.string(half);
                out.object(class, |out| {
                    attributes(out, &format!("{half}."));
                    for (at, &layer) in layers.iter().enumerate() {
                        out.string(&at.to_string());
                        out.object(classes.name(layer), |out| {
                            attributes(out, &format!("{half}.{at}."));
                            let source = tie(layer).map(|place| format!("encoder.{place}.weight"));
                            if let Some(key) = state
                                .0
                                .iter()
                                .position(|entry| Some(&entry.name) == source.as_ref())
                            {
                                out.string("weight");
                                out.same_tensor(key);
                            }
                        });
                    }
                });
            }
        });
    });
    let (code, constants) = (code(model, &classes), Pickle::of(|out| out.tuple(|_| ())));
    archive(
        state,
        &[
            ("data.pkl", &data),
            ("constants.pkl", &constants),
            ("code/__torch__.py", code.as_bytes()),
        ],
    )
}

const HALVES: [&str; 2] = ["Encoder", "Decoder"];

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

fn tie(layer: Layer) -> Option<usize> {
    layer.link()?.tied
}

/// The name and the source of each layer's class. Sizes are part of the source, so two layers of one
/// kind may need two classes.
struct LayerClasses(Vec<(Layer, String, String)>);

impl LayerClasses {
    fn of(model: &Portable) -> Self {
        let mut classes: Vec<(Layer, String, String)> = Vec::new();
        for layer in model.plan.layers() {
            let Class { name: stem, expression, .. } = Class::of(layer);
            let parameters: Vec<_> =
                layer.parameters().0.into_iter().map(|(name, _)| name).collect();
            // A tied weight is a plain attribute, so that the state dict holds it once.
            let shared = tie(layer).map_or("", |_| "  weight : Tensor\n");
            let source = |name: &str| {
                class(
                    name,
                    &parameters,
                    &[],
                    &(shared.to_owned()
                        + &method(name, "forward", "x", &format!("    return {expression}\n"))),
                )
            };
            let names =
                (1..).map(|at| if at == 1 { stem.to_owned() } else { format!("{stem}_{at}") });
            let is_free = |(name, source): &(String, String)| {
                classes.iter().all(|it| it.1 != *name || it.2 == *source)
            };
            let (name, source) = names
                .map(|name| (name.clone(), source(&name)))
                .find(is_free)
                .expect("the names do not end");
            classes.push((layer, name, source));
        }
        Self(classes)
    }

    fn name(&self, layer: Layer) -> &str {
        self.0.iter().find(|it| it.0 == layer).map_or("", |it| &it.1)
    }
}

fn code(model: &Portable, classes: &LayerClasses) -> String {
    let distinct: std::collections::BTreeSet<_> =
        classes.0.iter().map(|it| it.2.as_str()).collect();
    let mut code: String = distinct.into_iter().collect();
    let mut members = String::new();
    for ((half, layers), name) in model.plan.halves().into_iter().zip(HALVES) {
        let (mut children, mut body) = (String::new(), String::new());
        for (at, &layer) in layers.iter().enumerate() {
            children +=
                &format!("  __annotations__[\"{at}\"] = __torch__.{}\n", classes.name(layer));
            body += &format!("    x = getattr(self, \"{at}\").forward(x)\n");
        }
        code += &class(
            name,
            &[],
            &[],
            &(children + &method(name, "forward", "x", &(body + "    return x\n"))),
        );
        members += &format!("  {half} : __torch__.{name}\n");
    }
    let [encode, decode, forward] = module::bodies(model, "    ", ".forward");
    for (name, argument, body) in
        [("encode", "x", &encode[..]), ("decode", "codes", &decode), ("forward", "x", &forward)]
    {
        members += &method("Autoencoder", name, argument, body);
    }
    let buffers: Vec<_> = model.state.buffers().map(|entry| entry.name.as_str()).collect();
    code + &class("Autoencoder", &[], &buffers, &members)
}

fn archive(state: &State, records: &[(&str, &[u8])]) -> Result<Vec<u8>> {
    let mut zip = zip::ZipWriter::new(Cursor::new(Vec::new()));
    let options = SimpleFileOptions::DEFAULT
        .compression_method(zip::CompressionMethod::Stored)
        .with_alignment(64);
    let fixed = [("version", &b"3\n"[..]), ("byteorder", b"little")];
    let named = records.iter().chain(&fixed).map(|&(name, bytes)| (name.to_owned(), bytes));
    for (name, bytes) in named.chain(
        state.0.iter().enumerate().map(|(key, entry)| (format!("data/{key}"), entry.bytes())),
    ) {
        zip.start_file(format!("model/{name}"), options)?;
        zip.write_all(bytes)?;
    }
    Ok(zip.finish()?.into_inner())
}
