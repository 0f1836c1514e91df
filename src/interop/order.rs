//! Finds the linear layers of a foreign state dict, their order, and which one gives the code.

use super::State;
use super::state::Entry;
use crate::text::{WrongCall, natural};
use anyhow::{Result, bail};
use std::collections::HashSet;

pub struct Linear {
    /// The names' common start, as `encoder.0`.
    pub stem: String,
    pub weight: Entry,
    pub bias: Option<Entry>,
}

impl Linear {
    pub fn inputs(&self) -> usize {
        self.weight.shape[1]
    }

    pub fn outputs(&self) -> usize {
        self.weight.shape[0]
    }

    fn side(&self) -> i32 {
        side_of(&self.stem)
    }
}

/// -1 if a name says encoder, 1 if decoder, else 0.
pub fn side_of(stem: &str) -> i32 {
    let stem = stem.to_lowercase().replace("autoenc", "");
    let says = |start| {
        i32::from(stem.split(|c: char| !c.is_alphabetic()).any(|word| word.starts_with(start)))
    };
    says("dec") - says("enc")
}

pub fn take_linear(state: &mut State) -> Vec<Linear> {
    let stem = |entry: &Entry| {
        entry.name.strip_suffix(".weight").filter(|_| entry.shape.len() == 2).map(str::to_owned)
    };
    let stems: Vec<_> = state.0.iter().filter_map(stem).collect();
    let layer = |stem: String| {
        let (weight, bias) =
            (state.take(&format!("{stem}.weight"))?, state.take(&format!("{stem}.bias")));
        Some(Linear { stem, weight, bias })
    };
    stems.into_iter().filter_map(layer).collect()
}

/// Puts `layers` in the order in which data passes them. False if there is none.
pub fn arrange(layers: &mut [Linear], saved_in_order: bool, dim: Option<usize>) -> bool {
    let chains = |layers: &[Linear]| {
        (0..layers.len()).all(|at| layers[at].outputs() == layers[(at + 1) % layers.len()].inputs())
    };
    layers.sort_by_key(Linear::side);
    let numbered = |layer: &Linear| layer.stem.ends_with(|c: char| c.is_ascii_digit());
    // A chain is a ring, so it also fits when it starts at the code.
    let starts_right = |layers: &[Linear]| {
        let is_code = |layer: &Linear| {
            dim.map_or(layer.outputs() < layers[0].inputs(), |dim| layer.outputs() == dim)
        };
        layers[0].side() < 0
            || layers.iter().all(numbered)
            || layers[..layers.len() - 1].iter().any(is_code)
    };
    if saved_in_order && chains(layers) && starts_right(layers) {
        return true;
    }
    layers.sort_by_cached_key(|layer| (layer.side(), natural(&layer.stem)));
    let tells_order =
        |side: &[Linear]| (side.len() == 1 && side[0].side() != 0) || side.iter().all(numbered);
    if layers.chunk_by(|a, b| a.side() == b.side()).all(tells_order) && chains(layers) {
        return true;
    }
    // By shapes alone: from the widest input, always to a narrower layer while there is one.
    layers.sort_by_key(|layer| match layer.outputs() < layer.inputs() {
        true => (0, usize::MAX - layer.inputs()),
        false => (1, layer.inputs()),
    });
    let shapes: HashSet<_> = layers.iter().map(|layer| &layer.weight.shape).collect();
    shapes.len() == layers.len()
        && chains(layers)
        && layers.is_sorted_by_key(Linear::side)
        && layers.iter().all(|layer| layer.inputs() != layer.outputs())
}

/// The number of layers in the encoder.
pub fn code_position(
    layers: &[Linear],
    widths: &[usize],
    told: Option<usize>,
    dim: Option<usize>,
) -> Result<usize> {
    let inner = 1..layers.len();
    let named = layers
        .iter()
        .all(|layer| layer.side() != 0)
        .then(|| layers.partition_point(|layer| layer.side() < 0));
    if let Some(position) = named.or(told).filter(|position| inner.contains(position)) {
        return Ok(position);
    }
    let narrowest = widths[inner.clone()].iter().copied().min();
    let code = dim.filter(|dim| widths[inner.clone()].contains(dim)).or(narrowest);
    match inner.filter(|&at| Some(widths[at]) == code).collect::<Vec<_>>()[..] {
        [position] => Ok(position),
        _ => bail!(WrongCall(format!(
            "the widths {widths:?} do not tell which layer is the code; give model.hidden"
        ))),
    }
}
