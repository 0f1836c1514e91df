//! `model.py`: the model as plain PyTorch.

use super::classes::PythonClass;
use super::portable::ExportedLayer;
use super::{PortableModel, method_bodies};
use crate::nn::Layer;

/// The source of `model.py`.
pub fn python_module(model: &PortableModel) -> String {
    let mut members = String::new();
    let mut definitions = String::new();
    for (half, layers) in model.halves() {
        members += &format!("        self.{half} = nn.Sequential(\n");
        let mut indent = " ".repeat(12);
        for ExportedLayer { layer, tied_to, input, .. } in layers {
            // A weight is only ever tied to one of the encoder's own entries.
            let source = tied_to.map(|path| format!("self.{}]", path.replace('.', "[")));
            let PythonClass { name, arguments, definition, .. } =
                PythonClass::of(layer, input.len(), source.as_deref());
            let namespace = if definition.is_some() { "" } else { "nn." };
            let outer = indent[8..].to_owned();
            match layer {
                Layer::Residual => {
                    members += &format!("{indent}{name}(\n{indent}    nn.Sequential(\n");
                    indent += &" ".repeat(8);
                }
                Layer::Shortcut => {
                    members += &format!("{outer}    ),\n{outer}    nn.Sequential(\n")
                }
                Layer::Add => {
                    members += &format!("{outer}    ),\n{outer}),\n");
                    indent = outer;
                }
                _ => members += &format!("{indent}{namespace}{name}({arguments}),\n"),
            }
            if let Some(definition) = definition.filter(|source| !definitions.contains(source)) {
                definitions += &format!("{definition}\n\n");
            }
        }
        members += "        )\n";
    }
    for buffer in model.state.buffers() {
        let name = &buffer.name;
        let size = &buffer.shape;
        let dtype = buffer.by_dtype(["float32", "float64", "int64"]);
        members += &format!(
            "        self.register_buffer(\"{name}\", torch.zeros({size:?}, dtype=torch.{dtype}))\n"
        );
    }
    let [encode, decode, forward] = method_bodies::bodies(model, "        ", "");
    format!(
        r#""""A model written by autoenc. `load()` gives it with its weights."""

from pathlib import Path

import torch
from safetensors.torch import load_file
from torch import Tensor, nn


{definitions}class Autoencoder(nn.Module):
    """Takes and gives rows in the data's own units. model.json names the columns."""

    def __init__(self) -> None:
        super().__init__()
{members}
    def encode(self, x: Tensor) -> Tensor:
{encode}
    def decode(self, codes: Tensor) -> Tensor:
{decode}
    def forward(self, x: Tensor) -> Tensor:
{forward}

def from_state_dict(state: dict[str, Tensor]) -> Autoencoder:
    # On the meta device, building the layers draws no random numbers.
    with torch.device("meta"):
        model = Autoencoder()
    model.load_state_dict(state, assign=True)
    return model.eval()


def load(path: "str | Path | None" = None) -> Autoencoder:
    """Reads a safetensors file or a model folder; by default, the folder of this file."""
    path = Path(path or Path(__file__).parent)
    return from_state_dict(load_file(path / "weights.safetensors" if path.is_dir() else path))
"#
    )
}
