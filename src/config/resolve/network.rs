//! Resolves the `model` section: the number of codes, the layers and their initial weights.

use super::resolver::Resolver;
use super::training::DataSize;
use crate::data::{Scale, Statistics};
use crate::methods::{Pca, start};
use crate::model::Method;
use crate::nn::objective::Latent;
use crate::nn::{self, Activation, Architecture, Bounds, Init, Layout, Output, Plan};
use crate::util::auto::Auto;
use crate::util::text::{WrongCall, counted, keyword, require};
use anyhow::{Context, Result};

/// The most codes that the L-curve chooses.
pub const MAX_CHOSEN_DIM: usize = 128;

/// The network that a fit trains.
pub struct Layers {
    pub plan: Plan,
    /// A model that is trained further replaces these initial weights by its own.
    pub init: Init,
    /// What the output is clamped to, in the data's units.
    pub bounds: Option<Bounds>,
}

impl Resolver<'_> {
    /// The number of codes. Where the settings leave it open, it is the corner of the L-curve of
    /// the PCA that `fit_pca` gives for so many components.
    pub fn dim(&mut self, fit_pca: impl FnOnce(usize) -> Result<Pca>) -> Result<usize> {
        if let Some(start) = self.start {
            let dim = start.network.dim();
            require!(
                self.requested.model.dim.get().is_none_or(|requested| requested == dim),
                "the model in <from> has {}; leave out <model.dim>",
                counted(dim, "code")
            );
            self.record.model =
                start.layer_settings.as_ref().unwrap_or(&self.requested.model).clone();
            self.record.model.dim = Auto::Is(dim);
            return Ok(dim);
        }
        let is_pca = self.record.method == Method::Pca;
        let features = self.data.rows.features();
        let factor = self.requested.model.overcomplete.filter(|_| !is_pca);
        let overcomplete = factor.map(|factor| (factor * features as f64).ceil() as usize);
        let listed = self.listed_plan()?.map(|plan| plan.dim());
        let requested = self.requested.model.dim.get();
        if let Some((listed, requested)) = listed.zip(requested).filter(|_| !is_pca) {
            require!(
                listed == requested,
                "model.encoder gives {}; leave out <model.dim>",
                counted(listed, "code")
            );
        }
        let dim = match requested.or(listed).or(overcomplete) {
            Some(dim) if is_pca || self.may_fall_back() => self.checked_for_pca(dim)?,
            Some(dim) => dim,
            None => {
                let corner = fit_pca(MAX_CHOSEN_DIM)?.corner();
                self.note("dim", format!("{corner}, at the corner of the L-curve"), "--dim N");
                corner
            }
        };
        self.record.model.dim = Auto::Is(dim);
        Ok(dim)
    }

    /// The plan of `model.encoder` and `model.decoder`, if they list layers.
    fn listed_plan(&self) -> Result<Option<Plan>> {
        let schema = &self.data.schema;
        let model = &self.requested.model;
        model
            .lists_layers()
            .then(|| model.listed_plan(&schema.shape, schema.features()))
            .transpose()
    }

    /// Takes the output's range from the listed layers, if there are any, for the loss and the scale to suit.
    pub fn follow_listed_output(&mut self) -> Result<()> {
        if self.start.is_none()
            && let Some(plan) = self.listed_plan()?
        {
            let output = match plan.output_activation() {
                Activation::Sigmoid => Output::Sigmoid,
                Activation::Tanh => Output::Tanh,
                Activation::Relu => Output::Relu,
                _ => Output::Linear,
            };
            self.record.model.output.settle(|| output);
        }
        Ok(())
    }

    fn checked_for_pca(&self, dim: usize) -> Result<usize> {
        let rows = self.data.rows.count();
        let features = self.data.rows.features();
        let levels = if self.data.schema.has_categories() { " and category levels" } else { "" };
        require!(
            dim <= features,
            "{dim} codes are more than the data's {features} columns{levels}; choose fewer, or the recipe for that: <config=overcomplete>"
        );
        require!(dim <= rows, "{dim} codes are more than the data's {rows} rows; choose fewer");
        Ok(dim)
    }

    /// `statistics` are those of the training rows.
    pub fn layers(
        &mut self,
        dim: usize,
        scale: Scale,
        statistics: &Statistics,
        size: DataSize,
    ) -> Result<Layers> {
        if let Some(start) = self.start {
            let preprocess = start.network.preprocess().clone().without_passed_bounds(statistics);
            let plan = start.network.plan().clone();
            return Ok(Layers { plan, init: Init::Pytorch, bounds: Bounds::of(&preprocess) });
        }
        if let Some(plan) = self.listed_plan()? {
            // The list is the whole network, so nothing is added to it unless that is asked for.
            self.record.model.init.settle(|| Init::Pytorch);
            let (_, bounds) = self.output(scale, statistics);
            self.record.model.reset_shorthand();
            return Ok(Layers { init: self.init(&plan)?, plan, bounds });
        }
        self.check_architecture()?;
        let (output, bounds) = self.output(scale, statistics);
        let features = self.data.schema.features();
        let layout = self.requested.model.layout(&self.data.schema.shape, features)?;
        let channels = self.channels(layout);
        let hidden = self.hidden(layout, dim, size);
        let is_variational = self.requested.objective.latent == Latent::Variational;
        let spec = self.requested.model.spec(dim, hidden, channels, output);
        let plan = spec.plan(features, layout, is_variational)?;
        let init = self.init(&plan)?;
        if self.requested.model.hidden == Auto::Auto {
            let clamped = if bounds.is_some() { ", clamped to the data's bounds" } else { "" };
            let finding = format!("{}{clamped}", plan.outline());
            self.note("network", finding, "--set model.hidden=[...]");
        }
        Ok(Layers { plan, init, bounds })
    }

    fn check_architecture(&self) -> Result<()> {
        let model = &self.requested.model;
        let has_shape = self.data.schema.columns.is_empty() || model.shape != Auto::Auto;
        require!(
            model.architecture == Architecture::Dense || has_shape,
            "a table's columns have no order for the architecture {} to use; give <data.window=N> for a time series, or model.shape",
            keyword(&model.architecture)
        );
        require!(
            self.requested.objective.latent != Latent::Variational
                || model.code_activation == Activation::Linear,
            "{} codes cannot follow a Gaussian prior; model.code_activation must be linear",
            keyword(&model.code_activation)
        );
        Ok(())
    }

    /// `auto` is a clamp where the values show bounds.
    fn output(&mut self, scale: Scale, statistics: &Statistics) -> (Output, Option<Bounds>) {
        let schema = &self.data.schema;
        let has_one_unit = matches!(scale, Scale::None | Scale::Center | Scale::Shared)
            && nn::choose_scale(statistics, schema) == Scale::Shared;
        let evident = Bounds::evident(statistics, schema, has_one_unit);
        let usual = if evident.is_some() { Output::Clamp } else { Output::Linear };
        let output = self.record.model.output.settle(|| usual);
        let bounds = (output == Output::Clamp)
            .then(|| evident.unwrap_or_else(|| Bounds::observed(statistics, has_one_unit)));
        (output, bounds)
    }

    /// `auto` is at least two convolutions, and as many as bring the longer side down to 8.
    fn channels(&mut self, layout: Layout) -> Vec<usize> {
        let Layout::Image { shape: [_, height, width], .. } = layout else { return Vec::new() };
        let halvings = height.max(width).div_ceil(8).next_power_of_two().ilog2().clamp(2, 6);
        let usual = || (0..halvings).map(|layer| (16 << layer).min(64)).collect();
        self.record.model.channels.settle(usual)
    }

    fn hidden(&mut self, layout: Layout, dim: usize, size: DataSize) -> Vec<usize> {
        let features = self.data.schema.features();
        let model = &mut self.record.model;
        // A recipe with no hidden layers may be mixed with `lstm`, which cannot do without one.
        if matches!(layout, Layout::Sequence { .. }) && model.hidden == Auto::Is(Vec::new()) {
            model.hidden = Auto::Auto;
        }
        model.hidden.settle(|| match (model.expansion, layout) {
            (Some(factor), _) => vec![((factor * features as f64).ceil() as usize).max(64)],
            (None, Layout::Image { .. }) => vec![256.max(2 * dim)],
            (None, Layout::Sequence { shape: [_, ..16] }) => vec![64.max(dim)],
            (None, Layout::Sequence { .. }) => vec![128.max(dim)],
            (None, Layout::Flat | Layout::Symbol) => dense_widths(features, dim, size),
        })
    }

    fn init(&mut self, plan: &Plan) -> Result<Init> {
        // Principal codes are far too large for a standard prior.
        let suits_pca = self.requested.objective.latent == Latent::Plain
            && start::check(Init::Pca, plan).is_ok();
        let usual = if suits_pca { Init::Pca } else { Init::Pytorch };
        let init = self.record.model.init.settle(|| usual);
        start::check(init, plan)
            .context(WrongCall(format!("model.init cannot be {}", keyword(&init))))?;
        Ok(init)
    }
}

/// The widths of a dense encoder. Each holds the `2 * dim` units that a start at PCA needs, and more.
fn dense_widths(features: usize, dim: usize, size: DataSize) -> Vec<usize> {
    let widths: &[usize] = match (features, dim) {
        _ if size.is_small => &[128, 64],
        (..128, _) => &[256, 128],
        (_, ..20) => &[512, 256],
        _ => &[512],
    };
    // Each unit of the first and the last layer costs as many weights as there are features.
    let affordable = (4_000_000 / features).max(64);
    widths.iter().map(|&width| width.min(affordable).max(3 * dim)).collect()
}
