//! The fit of LLE and Isomap. They choose nothing on held-out rows, so all rows train.

use super::inputs::FitInputs;
use super::metrics::Metrics;
use super::preprocessing::Preprocessor;
use super::result::MethodFit;
use crate::config::resolve::{NeighborMapSpec, PreprocessSpec, Resolver};
use crate::data::{Statistics, Values};
use crate::methods::{NeighborMapFit, NeighborMapFitting};
use crate::model::Model;
use crate::util::workers;
use anyhow::Result;

pub fn fit(inputs: FitInputs, resolver: &mut Resolver) -> Result<MethodFit> {
    let FitInputs { data, test, progress, .. } = inputs;
    let missing = resolver.missing(test)?;
    let statistics = Statistics::of(&data.rows, &data.rows.all());
    let scale = resolver.centred_scale(&statistics);
    let preprocessor = Preprocessor::new(inputs, PreprocessSpec { scale, missing });
    let preprocess = preprocessor.filling_by_pca(&statistics)?;

    let distinct = resolver.distinct_rows()?;
    let mapped = distinct.as_ref().unwrap_or(data);
    let NeighborMapSpec { dim, neighbors, landmarks } =
        resolver.neighbor_map(mapped.rows.count())?;
    if test.is_some() {
        workers::warn(format!(
            "{} has no error to report on the test rows; `compare` measures it on them",
            resolver.record().method.name()
        ));
    }
    let seed = resolver.record().seed;
    let mapping =
        NeighborMapFitting { data: mapped, preprocess, neighbors, dim, landmarks, seed, progress };
    let NeighborMapFit { map, codes, parts } = mapping.fit()?;

    let model = Model::NeighborMap(map.into());
    let codes = match distinct {
        Some(_) => None,
        None => Some(data.derive(Values::F32(codes.into()), model.code_schema())?),
    };
    let metrics = Metrics {
        graph_parts: Some(parts),
        ..Metrics::of(&model, data.rows.features(), mapped.rows.count())
    };
    Ok(MethodFit { model, metrics, history: Vec::new(), codes })
}
