//! `import` and `export`.

use super::args::{Export, Format, Import};
use super::console::Console;
use super::{apply, inspect};
use crate::config::{Recipe, Settings};
use crate::exchange::folder::{self, Destination};
use crate::exchange::{self, Known, Portable};
use crate::model::{Body, Method, Model};
use crate::util::files;
use crate::util::text::require;
use crate::util::workers;
use anyhow::{Result, ensure};
use serde_json::json;
use std::path::Path;

pub fn import(args: &Import, console: &Console) -> Result<()> {
    let destination = Destination::claim(&args.folder.out, args.folder.force)?;
    destination.check_spares(&args.weights)?;
    // A model's folder, or the one that its own config.yaml lies in, has the columns.
    let model_of = |config: &Path| {
        let is_own =
            |parent: &&Path| folder::own_files(parent).iter().any(|name| config.ends_with(name));
        Some(config)
            .filter(|config| folder::is_model(config))
            .or(config.parent().filter(is_own))
            .map(Model::load)
    };
    let origin = args.config.as_deref().and_then(model_of).transpose()?;
    // Where PCA was kept, config.yaml describes the network that was not.
    let file = args.config.as_ref().filter(|config| {
        origin.as_ref().is_none_or(|model| config.is_file() && model.method != Method::Pca)
    });
    let keeps_layers = origin.is_some() && file.is_none();
    // Convolutions and LSTMs are always those of the model, also when its config.yaml is named.
    let has_fixed_layers = origin
        .as_ref()
        .is_some_and(|model| model.codec().is_ok_and(|codec| !codec.network.plan().is_dense()));
    let sets_layers = args.assignments.iter().any(|assignment| assignment.starts_with("model"));
    let is_ignored =
        (keeps_layers && !args.assignments.is_empty()) || (has_fixed_layers && sets_layers);
    require!(!is_ignored, "--set cannot change the layers of the model in --config");
    let mut recipe = file.map_or(Ok(Recipe::default()), Recipe::load)?;
    args.assignments.iter().try_for_each(|assignment| recipe.assign(assignment))?;
    let Settings { model, objective, .. } = recipe.settings()?;
    let given = recipe.given("model");
    let latent_is_given = recipe.given("objective").iter().any(|key| key == "latent");
    let known = (!keeps_layers).then_some(Known { model, objective, given, latent_is_given });
    let import = exchange::Import {
        path: &args.weights,
        key: args.key.as_deref(),
        known,
        origin: origin.as_ref(),
    };
    destination.write(&import.model()?, &[])?;
    inspect::inspect(&args.folder.out, console)
}

pub fn export(args: &Export, console: &Console) -> Result<()> {
    let model = Model::load(&args.model)?;
    let out = &args.out;
    let outputs = match args.format {
        Format::Shareable => return export_shareable(&model, args, console),
        Format::Torchscript => vec![(out.clone(), exchange::torchscript(&Portable::of(&model)?)?)],
        Format::StateDict => vec![(out.clone(), exchange::state_dict(&Portable::of(&model)?)?)],
        Format::Onnx => {
            let paths = match files::extension(out) == "onnx" {
                true => [out.clone(), out.with_extension("decoder.onnx")],
                false => ["encoder.onnx", "decoder.onnx"].map(|name| out.join(name)),
            };
            paths.into_iter().zip(exchange::onnx(&Portable::of(&model)?)).collect()
        }
    };
    for (path, bytes) in &outputs {
        apply::check_output(path, &[])?;
        let harmless = !path.exists() || std::fs::read(path).is_ok_and(|old| old == *bytes);
        ensure!(args.force || harmless, "{} exists; give --force to replace it", path.display());
    }
    outputs.iter().try_for_each(|(path, bytes)| files::replace_with(path, bytes))?;
    model.kept_data().into_iter().for_each(workers::warn);
    let names: Vec<_> = outputs.iter().map(|(path, _)| path.to_string_lossy()).collect();
    console.result(&format!("Wrote {}.\n", names.join(" and ")), || json!({"files": names}))
}

/// Writes a model folder that says nothing of any one training row.
fn export_shareable(model: &Model, args: &Export, console: &Console) -> Result<()> {
    require!(
        !matches!(model.body, Body::Neighbors(_)),
        "a model of {} holds its training rows and cannot work without them, so it has no shareable form",
        model.method.name()
    );
    require!(
        !files::same_file(&args.model, &args.out),
        "--out {} is the model's own folder, which would lose its codes; choose another",
        args.out.display()
    );
    let records = folder::read_records(&args.model, &folder::SHAREABLE_RECORDS)?;
    let records = folder::shareable(records)?.into_iter().map(|(name, bytes)| (name, bytes.into()));
    Destination::claim(&args.out, args.force)?.write(model, &Vec::from_iter(records))?;
    model.kept_data().into_iter().for_each(workers::warn);
    let names = folder::own_files(&args.out);
    let paths = Vec::from_iter(names.iter().map(|name| args.out.join(name).display().to_string()));
    let text = format!("Wrote {} to {}.\n", names.join(", "), args.out.display());
    console.result(&text, || json!({"files": paths}))
}
