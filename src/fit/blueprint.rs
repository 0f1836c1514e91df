//! Settles a fit's splits, scaling and network before any training.

use super::Fitting;
use super::trial::{Basis, Split};
use crate::config::choices::Size;
use crate::config::{Settings, choices};
use crate::data::{Grouping, Missing, Note, RowSplit, Scale, Share, Statistics};
use crate::methods::TrainingRows;
use crate::methods::start;
use crate::model::Method;
use crate::nn::objective::{Latent, suits_shifts};
use crate::nn::{self, Activation, Architecture, Bounds, Init, Layout, Output, Plan};
use crate::util::auto::Auto;
use crate::util::text::{WrongCall, counted, keyword, require};
use crate::util::workers::Progress;
use anyhow::{Context, Result, ensure};

/// The most codes that the L-curve chooses.
pub(crate) const MAX_CHOSEN_DIM: usize = 128;

pub(crate) struct Blueprint {
    pub grouping: Grouping,
    pub split: Split,
    pub basis: Basis,
    pub plan: Plan,
    pub bounds: Option<Bounds>,
}

impl Fitting<'_> {
    /// Replaces each `auto` in the settings, from the training rows alone.
    pub(crate) fn settle(
        &mut self,
        notes: &mut Vec<Note>,
        progress: &Progress,
    ) -> Result<Blueprint> {
        let (data, continued, asked) = (self.data, self.from.is_some(), self.settings.clone());
        let (rows, features) = (data.rows.count(), data.rows.features());
        self.settle_missing(notes)?;
        let start = self.from.map(|model| model.codec().map(|codec| &codec.network)).transpose()?;
        // PCA is no stand-in for a model that was asked for something other than a small error.
        self.settings.verdict.fallback &= asked.objective.is_plain();
        let falls_back = self.settings.verdict.fallback;
        let grouping = Grouping::of(data, &mut self.settings.data, notes)?;
        let size = Size::of(rows, &grouping, self.settings.verdict.folds);
        choices::splits(&mut self.settings, size, continued);
        if self.settings.method != asked.method {
            notes.push(Note::new(
                "method",
                format!("pca, since a verdict needs {} rows", choices::MIN_ROWS),
                "--config plain",
            ));
        }
        let mut split = Split::new(&grouping, &data.rows.all(), Vec::new(), &self.settings)?;
        let holdout = self.settings.verdict.holdout.get().unwrap_or(Share::Rows(0));
        RowSplit { kept: split.train, held_out: split.holdout } = grouping.hold_out(
            holdout,
            &split.train,
            self.settings.seed.wrapping_add(2),
            "verdict.holdout",
        )?;
        let statistics = Statistics::of(&data.rows, &split.train);
        let is_pca = self.settings.method == Method::Pca;
        if !is_pca {
            self.settle_loss(&statistics, notes);
        }
        let scale = self.settle_scale(&statistics, notes);

        if let Some(model) = self.from {
            require!(
                asked.model.dim.get().is_none_or(|dim| dim == model.dim()),
                "the model in --from has {}; leave out --dim",
                counted(model.dim(), "code")
            );
            self.settings.model = model.codec()?.design.clone().unwrap_or(asked.model.clone());
            self.settings.model.dim = Auto::Is(model.dim());
        }
        if let Some(factor) = asked.model.overcomplete.filter(|_| !is_pca) {
            self.settings.model.dim.settle(|| (factor * features as f64).ceil() as usize);
        }
        if let Some(dim) =
            self.settings.model.dim.get().filter(|_| (is_pca || falls_back) && !continued)
        {
            let expanded = if data.schema.has_categories() { " and category levels" } else { "" };
            require!(
                dim <= features,
                "{dim} codes are more than the data's {features} columns{expanded}; choose fewer, or the recipe for that: --config overcomplete"
            );
            require!(dim <= rows, "{dim} codes are more than the data's {rows} rows; choose fewer");
        }
        let dim = match self.settings.model.dim.get() {
            Some(dim) => dim,
            None => {
                let preprocess = &self.design(progress).preprocess(&statistics);
                let sample = TrainingRows {
                    rows: &data.rows,
                    which: &split.train,
                    statistics: &statistics,
                    preprocess,
                    progress,
                };
                let corner = sample.pca_of_means(MAX_CHOSEN_DIM)?.corner();
                notes.push(Note::new(
                    "dim",
                    format!("{corner}, at the corner of the L-curve"),
                    "--dim N",
                ));
                self.settings.model.dim.settle(|| corner)
            }
        };
        let network = match start {
            Some(start) => Some((
                start.plan().clone(),
                Bounds::of(&start.preprocess().clone().without_passed_bounds(&statistics)),
            )),
            None => (!is_pca)
                .then(|| self.settle_network(&statistics, scale, size, dim, notes))
                .transpose()?,
        };
        let basis = self.design(progress).basis(&split.train, statistics, dim)?;
        let (plan, bounds) = match network {
            Some((plan, bounds)) => {
                self.settle_shift(&plan, &split.train, notes);
                self.check_objective(&plan, &basis)?;
                self.settle_amounts(&basis, &split.train, notes);
                self.settle_rate(&basis);
                (plan, bounds)
            }
            None => (Plan::linear(features, basis.pca.variances.len())?, None),
        };
        choices::training(&mut self.settings, size, &plan, continued);
        Ok(Blueprint { grouping, split, basis, plan, bounds })
    }

    /// Checks the rows, and that the method applies to them.
    pub(crate) fn settle_missing(&mut self, notes: &mut Vec<Note>) -> Result<()> {
        let (data, method, continued) = (self.data, self.settings.method, self.from.is_some());
        ensure!(data.rows.count() >= 2, "{}: one row is too few to fit on", data.name);
        require!(
            !continued || method == Method::Autoencoder,
            "training goes on from a model (--from, warm_start) only with the method autoencoder"
        );
        require!(
            continued || self.settings.from.is_none(),
            "the setting `from` applies to a single fit, and not here"
        );
        require!(
            !method.is_of_words(),
            "the method {} takes text or a table's symbols, and only in a single fit",
            keyword(&method)
        );
        let start = self
            .from
            .map(|model| model.codec().map(|codec| codec.network.preprocess()))
            .transpose()?;
        let fills =
            !data.schema.of_file().columns.is_empty() || start.is_some_and(|it| it.fill.is_some());
        let missing = self
            .settings
            .data
            .missing
            .settle(|| if fills { Missing::Fill } else { Missing::Refuse });
        if data.check_cells(missing)? {
            notes.push(Note::new(
                "missing",
                "some cells, which the loss leaves out",
                "--missing fill|refuse",
            ));
        }
        self.test.map(|test| test.check_cells(missing)).transpose()?;
        Ok(())
    }

    pub(crate) fn settle_scale(&mut self, statistics: &Statistics, notes: &mut Vec<Note>) -> Scale {
        let [low, high] = statistics.extent(0..statistics.min.len());
        let output = self
            .settings
            .model
            .output
            .get()
            .filter(|_| self.settings.method == Method::Autoencoder);
        let reach = match output {
            Some(Output::Sigmoid) => Some((0.0, 1.0)),
            Some(Output::Tanh) => Some((-1.0, 1.0)),
            Some(Output::Relu) => Some((0.0, f64::INFINITY)),
            Some(Output::Linear | Output::Clamp) | None => None,
        };
        let inferred = self.settings.data.scale == Auto::Auto && self.from.is_none();
        let scale = self.settings.data.scale.settle(|| match reach {
            Some((least, most)) if low >= least && high <= most.min(1.0) => Scale::None,
            Some(_) => Scale::Minmax,
            None => nn::choose_scale(statistics, &self.data.schema),
        });
        if inferred {
            let why = match scale {
                Scale::Shared => "the columns look like one unit",
                Scale::Each => "the columns look like different units",
                _ => "to suit the output's range",
            };
            notes.push(Note::new("scale", format!("{}: {why}", keyword(&scale)), "--scale KIND"));
        }
        scale
    }

    /// For methods that no offset changes, and that keep their digits without one.
    pub(crate) fn settle_centred_scale(&mut self, statistics: &Statistics, notes: &mut Vec<Note>) {
        if self.settle_scale(statistics, notes) == Scale::None {
            self.settings.data.scale = Auto::Is(Scale::Center);
        }
    }

    fn settle_rate(&mut self, basis: &Basis) {
        let Settings { model, objective, train, .. } = &mut self.settings;
        if self.from.is_none() && model.init == Auto::Is(Init::Pca) && objective.is_plain() {
            let explained: f64 = basis.pca.explained().explained_variance_ratio.iter().sum();
            train.lr.settle(|| choices::rate_from_pca(1.0 - explained, self.data.rows.features()));
        }
    }

    fn settle_shift(&mut self, plan: &Plan, train: &[usize], notes: &mut Vec<Note>) {
        self.settings.objective.shift.settle(|| {
            // A flat row may be a spectrum whose length happens to be a square.
            let is_flat = plan.layout == Layout::Flat && self.data.schema.shape.len() == 1;
            let image = plan.layout.or_image(&self.data.schema).filter(|_| !is_flat);
            if !image.is_some_and(|image| suits_shifts(image, &self.data.rows, train)) {
                return 0.0;
            }
            notes.push(Note::new(
                "shifts",
                "half the images move by a pixel in training",
                "--set objective.shift=0",
            ));
            0.5
        });
    }

    fn settle_network(
        &mut self,
        statistics: &Statistics,
        scale: Scale,
        size: Size,
        dim: usize,
        notes: &mut Vec<Note>,
    ) -> Result<(Plan, Option<Bounds>)> {
        let schema = &self.data.schema;
        let model = &mut self.settings.model;
        let shared = matches!(scale, Scale::None | Scale::Center | Scale::Shared)
            && nn::choose_scale(statistics, schema) == Scale::Shared;
        let (evident, inferred) =
            (Bounds::evident(statistics, schema, shared), model.hidden == Auto::Auto);
        let output =
            model.output.settle(|| if evident.is_some() { Output::Clamp } else { Output::Linear });
        let bounds = (output == Output::Clamp)
            .then(|| evident.unwrap_or_else(|| Bounds::observed(statistics, shared)));
        require!(
            model.architecture == Architecture::Dense
                || schema.columns.is_empty()
                || model.shape != Auto::Auto,
            "a table's columns have no order for the architecture {} to use; give --window N for a time series, or model.shape",
            keyword(&model.architecture)
        );
        let variational = self.settings.objective.latent == Latent::Variational;
        require!(
            !variational || model.code_activation == Activation::Linear,
            "{} codes cannot follow a Gaussian prior; model.code_activation must be linear",
            keyword(&model.code_activation)
        );
        let layout = model.layout(&schema.shape, schema.features())?;
        choices::sizes(model, layout, size, schema.features(), dim);
        let plan = model.plan(schema.features(), layout, variational)?;
        // Principal codes are far too large for a standard prior.
        let suits_pca = self.settings.objective.latent == Latent::Plain
            && start::check(Init::Pca, &plan).is_ok();
        let init = model.init.settle(|| if suits_pca { Init::Pca } else { Init::Pytorch });
        start::check(init, &plan)
            .context(WrongCall(format!("model.init cannot be {}", keyword(&init))))?;
        if inferred {
            let clamped = if bounds.is_some() { ", clamped to the data's bounds" } else { "" };
            notes.push(Note::new(
                "network",
                format!("{}{clamped}", plan.outline()),
                "--set model.hidden=[...]",
            ));
        }
        Ok((plan, bounds))
    }
}
