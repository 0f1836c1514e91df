//! Gives the tensors of a checkpoint to layers that the settings list.
//!
//! `matching` finds each layer's module, and says so by a [`ForeignKey`] for each tensor. `keys`
//! then gathers the weights by those keys, as it does by the keys that a model already has.

mod arguments;
mod keys;
mod matching;

use super::checkpoint::Checkpoint;
use super::names::side_of;
use super::steps::check_no_hooks;
use crate::data::{Precision, Schema};
use crate::exchange::StateDict;
use crate::exchange::foreign::listed_model;
use crate::model::{EncoderDecoder, ForeignKey, Model};
use crate::nn::objective::{Latent, ObjectiveSettings};
use crate::nn::{Layout, ModelSettings, Plan, Preprocess};
use crate::util::text::{counted, keyword, require};
use anyhow::{Result, bail};

/// So many of the widths in a file are tried as that of a row.
const MAX_WIDTHS: usize = 64;

/// The model of the layers in `settings`. `latent` is given if the user gave it.
pub fn model(
    checkpoint: Checkpoint,
    mut settings: ModelSettings,
    objective: ObjectiveSettings,
    latent: Option<Latent>,
) -> Result<Model> {
    check_no_hooks(&checkpoint.modules)?;
    let shape = match settings.shape.get() {
        Some(shape) => shape,
        None => vec![flat_width(&checkpoint, &settings)?],
    };
    require!(!shape.is_empty() && !shape.contains(&0), "model.shape must list sizes above 0");
    let features = shape.iter().fold(1, |size: usize, &side| size.saturating_mul(side));
    let plan = settings.listed_plan(&shape, features)?;
    require!(
        settings.dim.get().is_none_or(|dim| dim == plan.dim()),
        "model.encoder gives {}; leave out model.dim",
        counted(plan.dim(), "code")
    );
    let keys = matched_keys(&checkpoint, &plan)?;
    let tensors = keys::gather(&keys, &checkpoint, &plan)?;
    settings.reset_shorthand();
    let schema = Schema::of_array(shape, Precision::Float32);
    with_objective(listed_model(schema, settings, plan, tensors, keys)?, objective, latent)
}

/// Gives an imported `model` the user's `objective`. Its layers tell whether it is variational.
pub fn with_objective(
    mut model: Model,
    mut objective: ObjectiveSettings,
    latent: Option<Latent>,
) -> Result<Model> {
    if let Model::Autoencoder(imported) = &mut model {
        let is_variational = imported.network.plan().is_variational();
        require!(
            latent.is_none_or(|latent| (latent == Latent::Variational) == is_variational),
            "objective.latent is {}, and the encoder {} in Gaussian",
            keyword(&objective.latent),
            if is_variational { "ends" } else { "does not end" }
        );
        if is_variational {
            objective.latent = Latent::Variational;
        }
        imported.objective = objective;
    }
    Ok(model)
}

/// `origin` with the weights of `checkpoint`, which may have its foreign keys, our own or any others.
pub fn tuned_model(mut checkpoint: Checkpoint, origin: &EncoderDecoder) -> Result<Model> {
    check_no_hooks(&checkpoint.modules)?;
    let plan = origin.network.plan();
    let preprocess = origin.network.preprocess();
    let mut state = StateDict::of_buffers(preprocess);
    let known = keys::refreshed(&origin.foreign_keys, &checkpoint);
    if known.is_none() {
        // Our own module keeps the preprocessing in buffers.
        for name in Preprocess::BUFFERS {
            if let Some(buffer) = checkpoint.state.take(name) {
                state.take(name);
                state.0.push(buffer);
            }
        }
    }
    let (keys, foreign_keys) = match (known, keys::own(plan, &checkpoint)) {
        (Some(known), _) => (known.clone(), known),
        (None, Some(own)) => (own, origin.foreign_keys.clone()),
        (None, None) => {
            let matched = matched_keys(&checkpoint, plan)?;
            (matched.clone(), matched)
        }
    };
    state.0.extend(keys::gather(&keys, &checkpoint, plan)?);
    let network = state.into_network(preprocess.schema.clone(), plan.clone())?;
    let mut model = EncoderDecoder::new(network, origin.objective.clone());
    model.layer_settings = origin.layer_settings.clone();
    model.foreign_keys = foreign_keys;
    Ok(Model::Autoencoder(model))
}

fn matched_keys(checkpoint: &Checkpoint, plan: &Plan) -> Result<Vec<ForeignKey>> {
    let matched = matching::match_modules(checkpoint, plan)?;
    arguments::check(&checkpoint.modules, &matched.layers)?;
    Ok(matched.keys)
}

/// The width of a row that the layers take flat. It is the inputs of one of the matrices.
fn flat_width(checkpoint: &Checkpoint, settings: &ModelSettings) -> Result<usize> {
    require!(
        settings.layer_lists().layout(&[2]).is_ok_and(|layout| layout == Layout::Flat),
        "weights do not tell the shape of a row; give model.shape, as [1,28,28] or [STEPS,FEATURES]"
    );
    let mut matrices = Vec::from_iter(checkpoint.state.0.iter().filter(|it| it.shape.len() == 2));
    matrices.sort_by_key(|matrix| side_of(&matrix.name));
    let mut widths = Vec::new();
    for matrix in matrices {
        if !widths.contains(&matrix.shape[1]) && widths.len() < MAX_WIDTHS {
            widths.push(matrix.shape[1]);
        }
    }
    let plan = |width: usize| settings.listed_plan(&[width], width);
    let fits =
        |&width: &usize| plan(width).is_ok_and(|plan| matching::has_shapes(checkpoint, &plan));
    // Where none fits, the likeliest one gives the best account of what is wrong.
    let likeliest = widths.iter().find(|&&width| plan(width).is_ok()).or(widths.first());
    match widths.iter().copied().find(fits).or(likeliest.copied()) {
        Some(width) => Ok(width),
        None => bail!("it has no linear layer, only {}", checkpoint.state.describe()),
    }
}
