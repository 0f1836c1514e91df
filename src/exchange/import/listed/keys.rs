//! Gathers a plan's weights from a checkpoint, by keys that say where each tensor belongs.

use crate::exchange::import::checkpoint::{Checkpoint, without_wrappers};
use crate::exchange::import::names::last_part;
use crate::exchange::state::NamedTensor;
use crate::model::{ForeignKey, ForeignValues};
use crate::nn::{Buffer, ParameterInfo, Plan};
use crate::util::text::quoted;
use anyhow::{Context, Result, ensure};
use base64::prelude::{BASE64_STANDARD, Engine};
use safetensors::Dtype;
use std::collections::HashMap;

/// The tensors of a checkpoint, by their keys and by their names without any prefix.
struct Lookup<'a>(HashMap<String, &'a NamedTensor>);

impl<'a> Lookup<'a> {
    fn of(checkpoint: &'a Checkpoint) -> Self {
        let tensors = checkpoint.state.0.iter();
        let by_name = tensors.clone().map(|tensor| (tensor.name.clone(), tensor));
        let by_key = tensors.map(|it| (without_wrappers(&saved_key(checkpoint, it)), it));
        Self(by_name.chain(by_key).collect())
    }

    fn get(&self, key: &str) -> Option<&'a NamedTensor> {
        self.0.get(&without_wrappers(key)).copied()
    }
}

/// The key under which `load_state_dict` takes `tensor` back.
pub fn saved_key(checkpoint: &Checkpoint, tensor: &NamedTensor) -> String {
    checkpoint.saved_keys.get(&tensor.name).unwrap_or(&tensor.name).clone()
}

/// Whether it counts something, as a batch norm does its batches, and so changes no result.
pub fn is_counter(tensor: &NamedTensor) -> bool {
    last_part(&tensor.name) == "num_batches_tracked"
        || matches!(&tensor.values, Buffer::I64(values) if values.len() == 1)
}

/// What gives `tensor` back as it came.
pub fn unused(tensor: &NamedTensor) -> ForeignValues {
    ForeignValues::Unused {
        dtype: tensor.by_dtype([Dtype::F32, Dtype::F64, Dtype::I64]),
        base64: BASE64_STANDARD.encode(tensor.bytes()),
    }
}

/// A whole tensor of the plan.
pub fn whole(parameter: usize) -> ForeignValues {
    ForeignValues::Own { parameter, offset: 0, transposed: false, factor: 1.0 }
}

/// `keys` with the checkpoint's own counters, if they are the keys that it has.
pub fn refreshed(keys: &[ForeignKey], checkpoint: &Checkpoint) -> Option<Vec<ForeignKey>> {
    let lookup = Lookup::of(checkpoint);
    let refresh = |key: &ForeignKey| {
        let tensor = lookup.get(&key.key)?;
        let values = match key.values {
            ForeignValues::Unused { .. } => unused(tensor),
            ForeignValues::Own { .. } => key.values.clone(),
        };
        (tensor.shape == key.shape).then(|| ForeignKey { values, ..key.clone() })
    };
    keys.iter()
        .map(refresh)
        .collect::<Option<_>>()
        .filter(|_| keys.len() == checkpoint.state.0.len())
}

/// The plan's own keys, if they are those that the checkpoint has.
pub fn own(plan: &Plan, checkpoint: &Checkpoint) -> Option<Vec<ForeignKey>> {
    let lookup = Lookup::of(checkpoint);
    let mut keys = Vec::new();
    for (index, parameter) in plan.parameters().into_iter().enumerate() {
        lookup.get(&parameter.name).filter(|tensor| tensor.shape == parameter.shape)?;
        keys.push(ForeignKey { key: parameter.name, shape: parameter.shape, values: whole(index) });
    }
    let weights = checkpoint.state.0.iter().filter(|tensor| !is_counter(tensor)).count();
    (keys.len() == weights).then_some(keys)
}

/// One tensor for each of the plan's parameters, under its own name.
pub fn gather(
    keys: &[ForeignKey],
    checkpoint: &Checkpoint,
    plan: &Plan,
) -> Result<Vec<NamedTensor>> {
    let lookup = Lookup::of(checkpoint);
    let parameters = plan.parameters();
    let mut cells: Vec<Vec<Option<f32>>> =
        parameters.iter().map(|it| vec![None; it.shape.iter().product()]).collect();
    for ForeignKey { key, values, .. } in keys {
        let &ForeignValues::Own { parameter, offset, transposed, factor } = values else {
            continue;
        };
        let misfit = || format!("{} does not fit its layer", quoted(key));
        let mut array = lookup.get(key).with_context(misfit)?.clone().into_array()?;
        ensure!(array.iter().all(|it| it.is_finite()), "{} is not all finite", quoted(key));
        if transposed {
            array = array.reversed_axes();
        }
        let places =
            cells.get_mut(parameter).and_then(|own| own.get_mut(offset..)?.get_mut(..array.len()));
        for (place, value) in places.with_context(misfit)?.iter_mut().zip(array.iter()) {
            let earlier = place.replace(value * factor);
            ensure!(
                earlier.is_none() || earlier == *place,
                "{} is tied to another weight, and has other values",
                quoted(key)
            );
        }
    }
    let tensor = |(parameter, cells): (ParameterInfo, Vec<Option<f32>>)| {
        let values = cells.into_iter().collect::<Option<_>>();
        let values = values.with_context(|| format!("no key gives all of {}", parameter.name))?;
        Ok(NamedTensor {
            name: parameter.name,
            shape: parameter.shape,
            values: Buffer::F32(values),
        })
    };
    parameters.into_iter().zip(cells).map(tensor).collect()
}
