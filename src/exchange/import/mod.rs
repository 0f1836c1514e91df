//! Makes a model of weights that were trained elsewhere.
//!
//! An ONNX graph tells its own layers, and `onnx` reads them. Where the settings list the layers,
//! `listed` gives each its module. Otherwise names, order and shapes tell the layers, and the
//! settings give the activations. The plan that results is then held against everything else that
//! the file contains, and refused if they differ:
//!
//! 1. `unpickle`, `torch_file`, `saved` and `checkpoint` read the tensors, and whatever the file
//!    says of their modules.
//! 2. `modules`, `heads` and `order` group the tensors, order them and give each a layer.
//! 3. `agreement` checks the plan against modules that were pickled whole, and `slots` against a
//!    plain state dict. `residual` looks for skip connections in both.

mod agreement;
mod checkpoint;
mod foreign_module;
mod heads;
mod listed;
mod modules;
mod names;
mod onnx;
mod order;
mod residual;
mod saved;
mod slots;
mod steps;
mod torch_file;
mod unpickle;

use crate::data::{Precision, Schema};
use crate::exchange::StateDict;
use crate::methods::words::WordVectors;
use crate::model::{EncoderDecoder, Model};
use crate::nn::objective::{Latent, ObjectiveSettings};
use crate::nn::{Activation, Architecture, Layer, ModelSettings, Output, Plan, Preprocess};
use crate::util::auto::Auto;
use crate::util::files::{self, Source};
use crate::util::text::{WrongCall, keyword, require};
use agreement::MatchedPlan;
use anyhow::{Context, Error, Result, anyhow, ensure};
use checkpoint::Checkpoint;
use modules::{AssignedTensors, UnplacedModules};
use order::{FileOrder, code_position};
use residual::BlockShapes;
use saved::Attribute;
use slots::ModulePaths;
use std::path::Path;
use steps::{ForwardStep, steps};

const LIST_THE_LAYERS: &str =
    "list the layers in --config, as model.encoder and model.decoder, or import an ONNX export";

/// What the user has said about the network.
pub struct ImportHints {
    pub model: ModelSettings,
    pub objective: ObjectiveSettings,
    /// The keys of `model` that were given. The others are only defaults.
    pub given: Vec<String>,
    /// Whether `objective.latent` was given.
    pub latent_is_given: bool,
}

impl ImportHints {
    fn has(&self, key: &str) -> bool {
        self.given.iter().any(|given| given == key)
    }

    fn is_variational(&self) -> bool {
        self.objective.latent == Latent::Variational
    }

    /// Refuses a given setting that differs from the one that was `measured` on the weights.
    fn check_against(&self, measured: &ModelSettings) -> Result<()> {
        let given = serde_json::to_value(&self.model)?;
        let found = serde_json::to_value(measured)?;
        let mut keys = vec!["architecture", "dim", "hidden"];
        if measured.architecture == Architecture::Convolutional {
            keys.extend(["channels", "kernel"]);
        }
        for key in keys.into_iter().filter(|key| self.has(key) && given[key] != "auto") {
            ensure!(
                given[key] == found[key],
                "model.{key} is {}, and the weights have {}",
                given[key],
                found[key]
            );
        }
        Ok(())
    }

    /// The activation after hidden layers, that of the codes, and that of the output.
    fn activations(&self, has_hidden: bool) -> Result<[Activation; 3]> {
        let output = self.model.output.get().filter(|_| self.has("output"));
        let asked = [
            ("activation", self.has("activation") || !has_hidden),
            ("code_activation", self.has("code_activation") || self.is_variational()),
            ("output", output.is_some()),
        ];
        let absent: Vec<_> = asked
            .iter()
            .filter(|(_, known)| !known)
            .map(|(key, _)| format!("model.{key}"))
            .collect();
        require!(
            absent.is_empty(),
            "weights do not tell their activations; give {} by --config or --set (linear for none)",
            absent.join(", ")
        );
        Ok([
            self.model.activation,
            self.model.code_activation,
            output.map_or(Activation::Linear, Output::activation),
        ])
    }
}

/// A file of weights that is to be made a model.
pub struct Import<'a> {
    pub path: &'a Path,
    /// The entry of a checkpoint that holds the model.
    pub key: Option<&'a str>,
    /// `None` for the layers of `origin`.
    pub known: Option<ImportHints>,
    /// Our own model that these weights were fine-tuned from, which has their columns.
    pub origin: Option<&'a Model>,
}

impl Import<'_> {
    pub fn model(self) -> Result<Model> {
        let name = self.path.display().to_string();
        self.attempt().context(name)
    }

    fn attempt(mut self) -> Result<Model> {
        if onnx::is_graph(self.path) {
            return self.graph();
        }
        let bytes = Source::open(self.path)?.into_bytes()?;
        if WordVectors::is_text(&bytes[..bytes.len().min(4096)]) {
            let words = WordVectors::from_text(&files::decode_text(&bytes)?)?;
            return Ok(Model::SkipGram(words));
        }
        let checkpoint = Checkpoint::read(&bytes, self.key)?;
        match self.origin {
            Some(Model::SkipGram(words)) => {
                return checkpoint.state.into_words(words.vocabulary.clone()).map(Model::SkipGram);
            }
            Some(Model::Cbow(words)) => {
                return checkpoint.state.into_words(words.vocabulary.clone()).map(Model::Cbow);
            }
            _ => {}
        }
        if let Some(origin) = self.origin.and_then(Self::with_listed_layers) {
            return listed::tuned_model(checkpoint, origin);
        }
        if let Some(known) = self.known.take_if(|known| known.model.lists_layers()) {
            require!(self.origin.is_none(), "the model in --config has layers of its own");
            let latent = known.latent_is_given.then_some(known.objective.latent);
            return listed::model(checkpoint, known.model, known.objective, latent);
        }
        let origin = self.origin.map(Model::encoder_decoder).transpose()?;
        let (plan, state) = self.layers(checkpoint, origin)?;
        let schema = self.schema(&state, &plan, origin)?;
        let objective = self
            .known
            .map(|known| known.objective)
            .or(origin.map(|codec| codec.objective.clone()))
            .unwrap_or_default();
        Ok(Model::Autoencoder(EncoderDecoder::new(state.into_network(schema, plan)?, objective)))
    }

    /// The network of `model`, if its layers were listed.
    pub fn with_listed_layers(model: &Model) -> Option<&EncoderDecoder> {
        let Model::Autoencoder(network) = model else { return None };
        network.layer_settings.as_ref()?.lists_layers().then_some(network)
    }

    fn graph(self) -> Result<Model> {
        const TOLD: &str = "an ONNX graph tells its own layers";
        let known = self.known.filter(|_| self.origin.is_none());
        let known = known.with_context(|| WrongCall(format!("{TOLD}; leave out --config")))?;
        require!(self.key.is_none(), "an ONNX file has one model; leave out --key");
        let other = known.given.iter().find(|key| !matches!(key.as_str(), "dim" | "shape"));
        require!(other.is_none(), "{TOLD}; leave out model.{}", other.map_or("", String::as_str));
        let latent = known.latent_is_given.then_some(known.objective.latent);
        let model = onnx::model(self.path, known.model.shape.get(), known.model.dim.get())?;
        listed::with_objective(model, known.objective, latent)
    }

    /// The plan, and the tensors under their names in it.
    fn layers(
        &mut self,
        checkpoint: Checkpoint,
        origin: Option<&EncoderDecoder>,
    ) -> Result<(Plan, StateDict)> {
        let Checkpoint { mut state, is_ordered, modules: saved, module_paths, .. } = checkpoint;
        let listing = state.describe();
        saved.iter().try_for_each(residual::check_classes).map_err(suggest_list)?;
        steps::check_no_hooks(&saved)?;
        let steps = steps(&saved).map_err(suggest_list)?;
        let mut modules = UnplacedModules::take(&mut state, file_order(&steps, is_ordered))?;
        let weighted = modules.paths();
        let slots = ModulePaths { weighted: &weighted, listed: &module_paths };
        residual::check_names(weighted.iter().chain(&module_paths)).map_err(suggest_list)?;
        slots.check_names().map_err(suggest_list)?;

        let own_plan = origin.map(|codec| codec.network.plan());
        let plan = match (&mut self.known, own_plan) {
            (Some(known), origin_layers) if origin_layers.is_none_or(Plan::is_dense) => {
                infer_plan(&mut modules, &state, known, &steps, &listing)?
            }
            (_, origin_layers) => {
                modules.join_heads(None)?;
                origin_layers.context("neither the activations nor an origin is given")?.clone()
            }
        };
        let misfit =
            || format!("the weights are not those of the layers {}: {listing}", plan.outline());
        let AssignedTensors { entries, paths } = modules
            .assign(&plan)
            .with_context(misfit)
            .map_err(|why| if origin.is_none() { suggest_list(why) } else { why })?;
        state.0.extend(entries);

        let matched = MatchedPlan { plan: &plan, layers: plan.layers(), paths };
        let blocks = BlockShapes::of(&matched);
        let stride_is_given =
            origin.is_some() || self.known.as_ref().is_some_and(|known| known.has("stride"));
        if saved.is_empty() {
            blocks.check_paths().map_err(suggest_list)?;
            slots.check(&matched, stride_is_given)?;
        } else {
            blocks.check_modules(&saved).map_err(suggest_list)?;
            agreement::check(&steps, &matched).map_err(suggest_list)?;
        }
        blocks.warn_of_possible_skips(&steps);
        if origin.is_none() {
            agreement::warn_of_unseen_arguments(&steps, &matched, stride_is_given);
        }
        Ok((plan, state))
    }

    fn schema(
        &self,
        buffers: &StateDict,
        plan: &Plan,
        origin: Option<&EncoderDecoder>,
    ) -> Result<Schema> {
        let has = |name: &str| buffers.0.iter().find(|entry| entry.name == name);
        if let Some(preprocess) = origin.map(|codec| codec.network.preprocess()) {
            let lost: Vec<_> = preprocess
                .buffers()
                .into_iter()
                .map(|(name, _)| name)
                .filter(|name| has(name).is_none())
                .collect();
            ensure!(
                lost.is_empty(),
                "it lacks the buffers {lost:?} of the model in --config; save the whole module's state_dict()"
            );
            return Ok(preprocess.schema.clone());
        }
        let model = self.known.as_ref().map(|known| &known.model);
        require!(
            has("source").is_none(),
            "it has categorical columns; give the folder of the model that it came from as --config"
        );
        require!(
            model.is_none_or(|model| model.output != Auto::Is(Output::Clamp))
                || has("low").is_some(),
            "model.output is clamp, and the weights hold no bounds"
        );
        let precision = has("shift").map_or(Precision::Float32, |shift| {
            shift.by_dtype([Precision::Float32, Precision::Float64, Precision::Float64])
        });
        Ok(Schema::of_array(
            model.and_then(|model| model.shape.get()).unwrap_or(vec![plan.inputs]),
            precision,
        ))
    }
}

/// For a network that the short settings cannot describe.
fn suggest_list(why: Error) -> Error {
    anyhow!("{why:#}; {LIST_THE_LAYERS}")
}

/// How far the order of the layers in the file can be trusted.
fn file_order(steps: &[ForwardStep], is_ordered: bool) -> FileOrder {
    let runs = steps.split(|step| matches!(step, ForwardStep::Unseen));
    let with_layers =
        runs.filter(|run| run.iter().any(|step| matches!(step, ForwardStep::Layer(_))));
    match with_layers.count() {
        1 => FileOrder::Certain,
        _ if is_ordered => FileOrder::Defined,
        _ => FileOrder::Lost,
    }
}

/// The plan that the weights and the settings give together. `buffers` belong to no module.
fn infer_plan(
    modules: &mut UnplacedModules,
    buffers: &StateDict,
    known: &mut ImportHints,
    steps: &[ForwardStep],
    listing: &str,
) -> Result<Plan> {
    ensure!(known.model.bias || !modules.has_biases(), "model.bias is false, and it has biases");
    let has_heads = modules.join_heads(known.latent_is_given.then_some(known.objective.latent))?;
    if has_heads {
        known.objective.latent = Latent::Variational;
    }
    let is_chain = modules.architecture() == Architecture::Dense
        && !known.model.tied
        && (has_heads || !known.is_variational());
    if !is_chain {
        modules.arrange_mirrored(known.model.tied);
        return mirrored(modules, known, steps);
    }
    let unknown =
        buffers.0.iter().filter(|entry| !Preprocess::BUFFERS.contains(&entry.name.as_str()));
    let foreign = StateDict(unknown.chain(modules.beyond_linear()).cloned().collect());
    ensure!(
        foreign.0.is_empty(),
        "only linear, convolutional and LSTM layers can be inferred, and it also has {}; --key picks one entry of a checkpoint; otherwise {LIST_THE_LAYERS}",
        foreign.describe()
    );
    let count = modules.linear_layers().len();
    ensure!(
        count >= 2,
        "an autoencoder needs two linear layers, or model.tied, and it has {count}: {listing}"
    );
    modules
        .arrange_chain(known.model.dim.get())
        .with_context(|| format!("cannot order {listing}"))?;
    if has_heads {
        return mirrored(modules, known, steps);
    }
    modules.fill_biases();
    chain(modules, known, listing)
}

/// The stride of the first convolution, if it was pickled whole.
fn saved_stride(steps: &[ForwardStep]) -> Option<usize> {
    steps.iter().find_map(|step| match step {
        ForwardStep::Layer(module) => match module.attribute("stride")? {
            Attribute::Sizes(sides) => sides.iter().copied().max().filter(|&stride| stride > 0),
            _ => None,
        },
        _ => None,
    })
}

/// The layers that a fit would build, in the sizes of `modules`.
fn mirrored(modules: &UnplacedModules, known: &ImportHints, steps: &[ForwardStep]) -> Result<Plan> {
    let mut model = known.model.clone();
    let variational = known.is_variational();
    let mut spec = modules.measure(&mut model, variational)?;
    known.check_against(&model)?;
    if let Some(stride) = saved_stride(steps).filter(|_| !known.has("stride")) {
        spec.stride = stride;
    }
    let dense = model.architecture == Architecture::Dense;
    known.activations(
        model.architecture == Architecture::Convolutional
            || (dense && model.hidden != Auto::Is(Vec::new())),
    )?;
    let shape = model.shape.get().or(modules.inputs().filter(|_| dense).map(|inputs| vec![inputs]));
    let shape = shape.context(WrongCall(
        "weights do not tell the shape of a row; give model.shape, as [28,28] or [STEPS,FEATURES]"
            .into(),
    ))?;
    let features = shape.iter().fold(1, |size: usize, &side| size.saturating_mul(side));
    spec.plan(features, model.layout(&shape, features)?, variational)
}

/// The plan of linear layers that are in order. Its halves need not mirror each other.
fn chain(modules: &UnplacedModules, known: &ImportHints, listing: &str) -> Result<Plan> {
    ensure!(
        known.model.architecture == Architecture::Dense,
        "model.architecture is {}, and it has only linear layers",
        keyword(&known.model.architecture)
    );
    let layers = modules.linear_layers();
    let dim = known.model.dim.get();
    let hidden = known.model.hidden.get().filter(|_| known.has("hidden"));
    let outputs = layers.iter().map(|layer| layer.outputs);
    let widths: Vec<_> = std::iter::once(layers[0].inputs).chain(outputs).collect();
    let code = code_position(&layers, hidden.as_ref().map(|hidden| hidden.len() + 1), dim)?;
    ensure!(
        dim.is_none_or(|dim| dim == widths[code])
            && hidden.is_none_or(|hidden| hidden[..] == widths[1..code]),
        "model.dim and model.hidden do not match the weights, whose encoder has the widths {:?}: {listing}",
        &widths[..=code]
    );
    let [hidden_activation, code_activation, output_activation] =
        known.activations(layers.len() > 2)?;
    Plan::new(
        widths[0],
        Layer::stack(&widths[..=code], hidden_activation, code_activation),
        Layer::stack(&widths[code..], hidden_activation, output_activation),
    )
}
