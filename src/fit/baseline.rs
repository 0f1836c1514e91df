//! Fits of LDA, LLE and Isomap. They choose nothing on held-out rows, so all rows train.

use super::{Errors, Fit, Fitting, Metrics};
use crate::data::{self, Classes, Dataset, Note, Partition, Statistics, Values};
use crate::methods::{Lda, Mapped, Mapping, TrainingRows};
use crate::model::anomaly::{Detector, Novelty};
use crate::model::{Body, Codec, Method, Model};
use crate::nn::{Network, Preprocess};
use crate::util::auto::Auto;
use crate::util::text::{counted, keyword, require};
use crate::util::workers::Progress;
use anyhow::Result;
use ndarray::aview1;
use std::time::Instant;

const NEIGHBORS: usize = 10;
/// Up to this many rows, each is one of Isomap's landmarks.
const ALL_LANDMARKS: usize = 6000;
const LANDMARKS: usize = 2000;
/// Rows times landmarks.
const MAX_DISTANCES: usize = 1 << 31;

impl Fitting<'_> {
    pub(crate) fn fit_baseline(mut self, progress: &Progress) -> Result<Fit> {
        let (clock, mut notes, data) = (Instant::now(), Vec::new(), self.data);
        self.settle_missing(&mut notes)?;
        let statistics = Statistics::of(&data.rows, &data.rows.all());
        self.settle_centred_scale(&statistics, &mut notes);
        let preprocess = self.design(progress).filling_preprocess(&statistics)?;
        let (model, codes, mut metrics) = match self.settings.method {
            Method::Lda => self.fit_lda(&statistics, &preprocess, &mut notes, progress)?,
            _ => self.fit_map(preprocess, &mut notes, progress)?,
        };
        metrics.seconds = clock.elapsed().as_secs_f64();
        metrics.threshold = model.threshold();
        let settings = self.settings;
        Ok(Fit {
            model,
            metrics,
            history: Vec::new(),
            codes,
            notes,
            warnings: Vec::new(),
            settings,
        })
    }

    /// The rows that are copies of each other, unless the settings turn that inference off.
    pub(crate) fn copies(&self) -> Option<Partition> {
        let infers = self.settings.data.group == Auto::Auto && self.data.schema.framing.is_none();
        infers.then(|| data::find_copies(self.data)).flatten()
    }

    fn fit_lda(
        &mut self,
        statistics: &Statistics,
        preprocess: &Preprocess,
        notes: &mut Vec<Note>,
        progress: &Progress,
    ) -> Result<(Model, Dataset<'static>, Metrics)> {
        let (data, features) = (self.data, self.data.rows.features());
        let Classes { rows, names, of_row } = data.classes(&data.rows.all())?;
        let most = (names.len() - 1).min(features);
        let dim = self.settings.model.dim.settle(|| most);
        require!(
            dim <= most,
            "{} classes and {features} features give at most {} under LDA, not {dim}",
            names.len(),
            counted(most, "code")
        );
        let sample =
            TrainingRows { rows: &data.rows, which: &rows, statistics, preprocess, progress };
        let classes = Vec::from_iter(rows.iter().map(|&row| of_row[row]));
        let Lda { network, shrinkage } =
            sample.lda(&classes, dim, self.settings.model.shrinkage)?;
        if self.settings.model.shrinkage == Auto::Auto {
            let finding = format!("{shrinkage:.3}, by Ledoit and Wolf's rule");
            notes.push(Note::new("shrinkage", finding, "--set model.shrinkage=0"));
            self.settings.model.shrinkage = Auto::Is(shrinkage);
        }
        let pca = TrainingRows { which: &data.rows.all(), ..sample }.pca(dim)?;
        let errors = |network: &Network| {
            let mean = |data: &Dataset| {
                anyhow::Ok(aview1(&network.errors(data, &data.rows.all())?).mean().unwrap_or(0.0))
            };
            anyhow::Ok(Some(Errors {
                train: mean(data)?,
                test: self.test.map(mean).transpose()?,
                ..Errors::default()
            }))
        };
        let metrics = Metrics {
            error: errors(&network)?,
            pca_error: errors(&pca.network()?)?,
            in_data_units: preprocess.common_scale().is_some(),
            pca: pca.explained(),
            ..Metrics::bare(Method::Lda, dim, features, rows.len())
        };
        let mut detector = Detector::fit(&network, data, &rows, &self.settings.score)?;
        detector.novelty = Novelty::of(data, statistics);
        if let Some(test) = self.test {
            detector.calibration = self.calibration_on_test(&detector, &network, test)?;
        }
        let model = Model {
            method: Method::Lda,
            body: Body::Codec(Codec {
                detector: Some(detector),
                ..Codec::new(network, Default::default())
            }),
        };
        Ok((model.clone(), model.encode(data)?, metrics))
    }

    fn fit_map(
        &mut self,
        preprocess: Preprocess,
        notes: &mut Vec<Note>,
        progress: &Progress,
    ) -> Result<(Model, Dataset<'static>, Metrics)> {
        // A row's nearest neighbours would be its own copies, which say nothing of the surface.
        let enough = self.settings.model.neighbors.get().unwrap_or(NEIGHBORS);
        let copies = self.copies().filter(|copies| copies.count() > enough);
        let distinct = copies.map(|copies| self.data.select(&copies.first_rows())).transpose()?;
        notes.extend(distinct.iter().map(|distinct| {
            let finding =
                format!("the map is of {} that differ", counted(distinct.rows.count(), "row"));
            Note::new("copies", finding, "--group none")
        }));
        let data = distinct.as_ref().unwrap_or(self.data);
        let method = self.settings.method;
        let model = &mut self.settings.model;
        let (rows, features, inferred) =
            (data.rows.count(), data.rows.features(), model.neighbors == Auto::Auto);
        let (neighbors, dim) = (
            model.neighbors.settle(|| NEIGHBORS.min(rows - 1)),
            model.dim.settle(|| 2.min(features).min(rows - 1)),
        );
        require!(
            neighbors < rows,
            "model.neighbors is {neighbors}, and each of the {rows} rows has only {} others",
            rows - 1
        );
        require!(
            dim <= features && dim < rows,
            "{dim} codes are too many for {} on {rows} rows of {features} features; choose fewer",
            keyword(&method)
        );
        if inferred {
            notes.push(Note::new("neighbours", neighbors.to_string(), "--set model.neighbors=N"));
        }
        let usual = || if rows <= ALL_LANDMARKS { rows } else { LANDMARKS.max(10 * dim) };
        let landmarks = (method == Method::Isomap).then(|| model.landmarks.settle(usual).min(rows));
        if let Some(landmarks) = landmarks {
            require!(
                landmarks > dim,
                "model.landmarks is {landmarks}; it must be more than the {dim} codes"
            );
            require!(
                rows * landmarks <= MAX_DISTANCES,
                "{rows} rows times {landmarks} landmarks are more than the limit of {MAX_DISTANCES} distances; lower model.landmarks"
            );
            notes.extend(
                (landmarks < rows).then(|| {
                    Note::new("landmarks", landmarks.to_string(), "--set model.landmarks=N")
                }),
            );
        }
        if self.test.is_some() {
            tracing::warn!(
                "{} has no error to report on the test rows; `compare` measures it on them",
                method.name()
            );
        }
        let Mapped { map, codes, parts } = Mapping {
            data,
            preprocess,
            neighbors,
            dim,
            landmarks,
            seed: self.settings.seed,
            progress,
        }
        .fit()?;
        let model = Model { method, body: Body::Neighbors(map.into()) };
        let codes = match &distinct {
            Some(_) => model.encode(self.data)?,
            None => data.derive(Values::F32(codes.into()), model.code_schema())?,
        };
        let metrics = Metrics::bare(method, dim, features, rows);
        Ok((model, codes, Metrics { graph_parts: Some(parts), ..metrics }))
    }
}
