//! How many dimensions the data need: in a flat subspace, and along whatever surface they lie on.

use crate::config::Settings;
use crate::config::resolve::{MAX_CHOSEN_DIM, PreprocessSpec, Screening};
use crate::data::{Dataset, Note, Statistics};
use crate::fit::Preprocessor;
use crate::methods::{IntrinsicDimension, Pca};
use crate::model::Method;
use crate::util::rng::Rng;
use crate::util::workers::Progress;
use anyhow::Result;
use serde::Serialize;

/// The most rows whose neighbours are searched.
const MAX_ROWS: usize = 20_000;
/// The most codes on the L-curve.
const MAX_CURVE: usize = 1000;
/// With more rows and features than this PCA iterates, at a cost that grows with the codes.
const MAX_DIRECT_RANK: usize = 3000;
pub const VARIANCE_SHARES: [f64; 3] = [0.9, 0.95, 0.99];

/// The result of the command `dim`.
#[derive(Serialize)]
pub struct DimensionFindings {
    /// The values that a row has.
    pub features: usize,
    /// The corner of the L-curve, which is the number of codes that a fit takes by itself.
    pub corner: usize,
    /// The codes with which PCA explains each of [`VARIANCE_SHARES`], if the curve gets there.
    pub explaining: [Option<usize>; 3],
    /// The estimates from the distances between neighbours.
    #[serde(flatten)]
    pub intrinsic: IntrinsicDimension,
    /// The share of the variance that PCA leaves with 0, 1, 2, ... codes.
    pub l_curve: Vec<f64>,
    /// What was chosen from the data.
    #[serde(rename = "inferred")]
    pub notes: Vec<Note>,
}

impl DimensionFindings {
    /// Runs on the current pool of threads.
    pub fn of(data: &Dataset, settings: &Settings, progress: &Progress) -> Result<Self> {
        let screening =
            Screening::new(Settings { method: Method::Pca, ..settings.clone() }, data, None);
        let data = screening.data();
        let mut resolver = screening.resolver()?;
        let missing = resolver.missing(None)?;
        let all_rows = data.rows.all();
        let statistics = Statistics::of(&data.rows, &all_rows);
        let spec = PreprocessSpec { scale: resolver.centred_scale(&statistics), missing };
        let preprocessor = Preprocessor { data, spec, inherited: None, progress };
        let preprocess = preprocessor.filling_by_pca(&statistics)?;

        let features = data.rows.features();
        let rank = features.min(all_rows.len());
        let codes = if rank > MAX_DIRECT_RANK { MAX_CURVE / 4 } else { rank.min(MAX_CURVE) };
        let pca = preprocessor.sample(&all_rows, &statistics, &preprocess).pca_of_means(codes)?;
        let l_curve = l_curve(&pca);
        let codes_for = |share: f64| l_curve.iter().position(|left| 1.0 - left >= share);

        // Near copies lie in a space of their own, whose dimension is that of their noise.
        let mut rows = resolver.copies().map_or(all_rows, |copies| copies.first_rows());
        if rows.len() > MAX_ROWS {
            Rng::for_splits(settings.seed).shuffle(&mut rows);
            rows.truncate(MAX_ROWS);
        }
        Ok(Self {
            features,
            corner: pca.corner().min(MAX_CHOSEN_DIM),
            explaining: VARIANCE_SHARES.map(codes_for),
            intrinsic: IntrinsicDimension::of(&preprocess.points(data, &rows)?, progress)?,
            l_curve,
            notes: resolver.notes,
        })
    }
}

fn l_curve(pca: &Pca) -> Vec<f64> {
    let mut unexplained = 1.0_f64;
    let mut curve = vec![unexplained];
    for ratio in pca.explained().explained_variance_ratio {
        unexplained = (unexplained - ratio).max(0.0);
        curve.push(unexplained);
    }
    curve
}
