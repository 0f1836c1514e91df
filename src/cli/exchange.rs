//! `import` and `export`.

use super::args::{ExportArgs, ExportFormat, ImportArgs};
use super::console::Console;
use super::input::read_for;
use super::inspect::inspect;
use super::output::check_output;
use crate::config::{Recipe, Settings};
use crate::data::DataSettings;
use crate::exchange::folder::{self, Destination};
use crate::exchange::{self, ImportHints, PortableModel, StateDict};
use crate::model::{Method, Model};
use crate::util::files;
use crate::util::text::{counted, figure, require};
use crate::util::workers;
use anyhow::{Context, Result, ensure};
use serde_json::json;
use std::path::Path;

/// How far `--check` lets the codes differ, as a share of the largest.
const TOLERANCE: f64 = 1e-4;

pub fn import(args: &ImportArgs, console: &Console) -> Result<()> {
    let destination = Destination::claim(&args.folder.out, args.folder.force)?;
    destination.check_spares(&args.weights)?;
    args.check.iter().try_for_each(|path| destination.check_spares(path))?;
    let origin = args.config.as_deref().and_then(model_folder_of).map(Model::load).transpose()?;
    let import = exchange::Import {
        path: &args.weights,
        key: args.key.as_deref(),
        known: known_settings(args, origin.as_ref())?,
        origin: origin.as_ref(),
    };
    let model = import.model()?;
    if let [rows, codes] = &args.check[..] {
        check_codes(&model, rows, codes, console)?;
    }
    destination.write(&model, &[])?;
    inspect(&args.folder.out, console)
}

/// Fails unless `model` gives the codes in the file `codes` for those in `rows`.
fn check_codes(model: &Model, rows: &Path, codes: &Path, console: &Console) -> Result<()> {
    let settings = DataSettings::default();
    let found = match model.word_vectors() {
        Some(words) => words.encode(&words.read(rows, &settings)?)?,
        None => model.encode(&read_for(rows, &settings, model.schema()?, console)?)?,
    };
    let wanted = read_for(codes, &settings, &model.code_schema(), console).with_context(|| {
        format!("--check: the model gives {} for a row", counted(model.dim(), "code"))
    })?;
    let count = found.rows.count();
    ensure!(
        wanted.rows.count() == count,
        "--check: {} has {}, and {} has {}",
        rows.display(),
        counted(count, "row"),
        codes.display(),
        wanted.rows.count()
    );
    let mut largest = f64::MIN_POSITIVE;
    let mut difference: f64 = 0.0;
    for row in 0..count {
        for code in 0..model.dim() {
            let theirs = wanted.rows.cell(row, code);
            let gap = (found.rows.cell(row, code) - theirs).abs();
            ensure!(gap.is_finite(), "--check: a code of row {} is not a number", row + 1);
            largest = largest.max(theirs.abs());
            difference = difference.max(gap);
        }
    }
    let share = difference / largest;
    ensure!(
        share <= TOLERANCE,
        "the codes differ from those in {} by up to {}, which is {share:.1e} of the largest, and {TOLERANCE:e} is allowed; nothing was written. Were those made in eval mode, and by the same layers?",
        codes.display(),
        figure(difference)
    );
    tracing::info!("the codes of {} agree to {share:.1e} of the largest", counted(count, "row"));
    Ok(())
}

/// The model that `--config` points to, by its folder or by its own `config.yaml`. The weights were
/// then fine-tuned from that model, and have its columns.
fn model_folder_of(config: &Path) -> Option<&Path> {
    if folder::is_model(config) {
        return Some(config);
    }
    let parent = config.parent()?;
    folder::own_files(parent).iter().any(|name| config.ends_with(name)).then_some(parent)
}

/// What `--config` and `--set` say of the network. `None` if it has the layers of its `origin`.
fn known_settings(args: &ImportArgs, origin: Option<&Model>) -> Result<Option<ImportHints>> {
    const FIXED: &str = "--set cannot change the layers of the model in --config";
    // Where PCA was kept, config.yaml describes the network that was not.
    let describes_weights = |config: &Path| {
        origin.is_none_or(|model| {
            config.is_file()
                && model.method != Method::Pca
                && exchange::Import::with_listed_layers(model).is_none()
        })
    };
    let file = args.config.as_deref().filter(|config| describes_weights(config));
    if origin.is_some() && file.is_none() {
        require!(args.assignments.is_empty(), "{FIXED}");
        return Ok(None);
    }
    // Convolutions and LSTMs are always those of the model, also when its config.yaml is named.
    let network = origin.and_then(|model| model.encoder_decoder().ok()).map(|model| &model.network);
    if network.is_some_and(|network| !network.plan().is_dense()) {
        require!(!args.assignments.iter().any(|it| it.starts_with("model")), "{FIXED}");
    }
    let mut recipe = file.map_or(Ok(Recipe::default()), Recipe::load)?;
    args.assignments.iter().try_for_each(|assignment| recipe.assign(assignment))?;
    let Settings { model, objective, .. } = recipe.settings()?;
    let given = recipe.origins().filter_map(|(key, _)| key.strip_prefix("model."));
    let latent_is_given = recipe.get("objective.latent").is_some();
    Ok(Some(ImportHints {
        model,
        objective,
        given: given.map(str::to_owned).collect(),
        latent_is_given,
    }))
}

pub fn export(args: &ExportArgs, console: &Console) -> Result<()> {
    let model = Model::load(&args.model)?;
    let out = &args.out;
    let outputs = match args.format {
        ExportFormat::Shareable => return export_shareable(&model, args, console),
        ExportFormat::Torchscript => {
            vec![(out.clone(), exchange::torchscript(&PortableModel::of(&model)?)?)]
        }
        ExportFormat::StateDict => {
            vec![(out.clone(), exchange::state_dict(&StateDict::to_give_back(&model)?)?)]
        }
        ExportFormat::Onnx => {
            let paths = match files::extension(out) == "onnx" {
                true => [out.clone(), out.with_extension("decoder.onnx")],
                false => ["encoder.onnx", "decoder.onnx"].map(|name| out.join(name)),
            };
            paths.into_iter().zip(exchange::onnx(&PortableModel::of(&model)?)).collect()
        }
    };
    for (path, bytes) in &outputs {
        check_output(path, &[])?;
        let harmless = !path.exists() || std::fs::read(path).is_ok_and(|old| old == *bytes);
        ensure!(args.force || harmless, "{} exists; give --force to replace it", path.display());
    }
    outputs.iter().try_for_each(|(path, bytes)| files::replace_with(path, bytes))?;
    model.kept_data().into_iter().for_each(workers::warn);
    let names: Vec<_> = outputs.iter().map(|(path, _)| path.to_string_lossy()).collect();
    console.result(&format!("Wrote {}.\n", names.join(" and ")), || json!({"files": names}))
}

/// Writes a model folder that says nothing of any one training row.
fn export_shareable(model: &Model, args: &ExportArgs, console: &Console) -> Result<()> {
    require!(
        !matches!(model, Model::NeighborMap(_)),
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
