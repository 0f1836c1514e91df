//! PyTorch's zip archives: a TorchScript module with real parameters, and a state dict.
//!
//! Tracing would give one method with the weights frozen as constants, so the archive is written
//! from the plan.

use super::State;
use super::module::{self, Module};
use super::pickle::Pickle;
use crate::net::{Layer, Network};
use anyhow::Result;
use std::collections::BTreeMap;
use std::io::{Cursor, Write};
use zip::write::SimpleFileOptions;

/// For `torch.load(weights_only=True)`.
pub fn state_dict(network: &Network) -> Result<Vec<u8>> {
    let state = State::of(network);
    let data = Pickle::of(|out| {
        out.dict(|out| {
            for (key, entry) in state.0.iter().enumerate() {
                out.string(&entry.name);
                out.tensor(entry, key, false);
            }
        });
    });
    archive(&state, &[("data.pkl", &data)])
}

/// For `torch.jit.load`.
pub fn torchscript(network: &Network) -> Result<Vec<u8>> {
    let state = State::of(network);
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
    let data = Pickle::of(|out| {
        out.object("Autoencoder", |out| {
            attributes(out, "");
            for ((half, layers), class) in network.plan().halves().into_iter().zip(HALVES) {
                out.string(half);
                out.object(class, |out| {
                    attributes(out, &format!("{half}."));
                    for (at, &layer) in layers.iter().enumerate() {
                        out.string(&at.to_string());
                        out.object(Module::of(layer).class, |out| {
                            attributes(out, &format!("{half}.{at}."))
                        });
                    }
                });
            }
        });
    });
    let (code, constants) = (code(network, &state), Pickle::of(|out| out.tuple(|_| ())));
    archive(
        &state,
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

fn code(network: &Network, state: &State) -> String {
    let layer_class = |layer: Layer| {
        let Module { class: name, expression, .. } = Module::of(layer);
        let parameters: Vec<_> = layer.parameters().0.into_iter().map(|(name, _)| name).collect();
        (
            name,
            class(
                name,
                &parameters,
                &[],
                &method(name, "forward", "x", &format!("    return {expression}\n")),
            ),
        )
    };
    let distinct: BTreeMap<_, _> = network.plan().layers().into_iter().map(layer_class).collect();
    let mut code: String = distinct.into_values().collect();
    let mut members = String::new();
    for ((half, layers), name) in network.plan().halves().into_iter().zip(HALVES) {
        let (mut children, mut body) = (String::new(), String::new());
        for (at, &layer) in layers.iter().enumerate() {
            children +=
                &format!("  __annotations__[\"{at}\"] = __torch__.{}\n", Module::of(layer).class);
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
    let [encode, decode] = module::bodies(network.preprocess(), "    ", ".forward");
    let forward = "    return self.decode(self.encode(x)).reshape(x.size())\n";
    for (name, argument, body) in
        [("encode", "x", &encode[..]), ("decode", "codes", &decode), ("forward", "x", forward)]
    {
        members += &method("Autoencoder", name, argument, body);
    }
    let buffers: Vec<_> = state.buffers().map(|entry| entry.name.as_str()).collect();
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
