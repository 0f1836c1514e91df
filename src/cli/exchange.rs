//! `import` and `export`.

use super::args::{Export, Format, Import};
use super::console::Console;
use super::{apply, inspect};
use crate::experiment::Recipe;
use crate::files;
use crate::folder::{self, Destination};
use crate::interop::{self, Known};
use crate::model::{Method, Model};
use crate::text::require;
use anyhow::{Result, ensure};
use serde_json::json;
use std::path::Path;

pub fn import(args: &Import, console: &Console) -> Result<()> {
    let destination = Destination::claim(&args.folder.out, args.folder.force)?;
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
    require!(
        !keeps_layers || args.assignments.is_empty(),
        "--set cannot change the layers of the model in --config"
    );
    let mut recipe = file.map_or(Ok(Recipe::default()), Recipe::load)?;
    args.assignments.iter().try_for_each(|assignment| recipe.assign(assignment))?;
    let (model, given) = (recipe.settings()?.model, |name| recipe.has("model", name));
    let known = Known {
        activation: given("activation").then_some(model.activation),
        code_activation: given("code_activation").then_some(model.code_activation),
        output: model.output.get().filter(|_| given("output")),
        dim: model.dim.get(),
        hidden: model.hidden.get().filter(|_| given("hidden")),
    };
    let import = interop::Import {
        path: &args.weights,
        key: args.key.as_deref(),
        known: (!keeps_layers).then_some(known),
        origin: origin.as_ref().map(|it| &it.network),
    };
    destination.write(
        &Model { method: Method::Autoencoder, network: import.network()?, detector: None },
        &[],
    )?;
    inspect::inspect(&args.folder.out, console)
}

pub fn export(args: &Export, console: &Console) -> Result<()> {
    let (network, out) = (Model::load(&args.model)?.network, &args.out);
    let outputs = match args.format {
        Format::Torchscript => vec![(out.clone(), interop::torchscript(&network)?)],
        Format::StateDict => vec![(out.clone(), interop::state_dict(&network)?)],
        Format::Onnx => {
            let paths = match files::extension(out) == "onnx" {
                true => [out.clone(), out.with_extension("decoder.onnx")],
                false => ["encoder.onnx", "decoder.onnx"].map(|name| out.join(name)),
            };
            paths.into_iter().zip(interop::onnx(&network)).collect()
        }
    };
    for (path, bytes) in &outputs {
        apply::check_output(path, &[])?;
        let harmless = !path.exists() || std::fs::read(path).is_ok_and(|old| old == *bytes);
        ensure!(args.force || harmless, "{} exists; give --force to replace it", path.display());
    }
    outputs.iter().try_for_each(|(path, bytes)| files::replace_with(path, bytes))?;
    let names: Vec<_> = outputs.iter().map(|(path, _)| path.to_string_lossy()).collect();
    console.result(&format!("Wrote {}.\n", names.join(" and ")), || json!({"files": names}))
}
