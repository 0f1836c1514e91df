//! The fit of LDA. It chooses nothing on held-out rows, so all the labelled rows train.

use super::alarm;
use super::inputs::FitInputs;
use super::metrics::{Errors, Metrics};
use super::preprocessing::Preprocessor;
use super::result::MethodFit;
use crate::config::resolve::{PreprocessSpec, Resolver};
use crate::data::{Classes, Dataset, Statistics};
use crate::methods::Lda;
use crate::model::anomaly::{Detector, Novelty};
use crate::model::{EncoderDecoder, Model};
use crate::nn::Network;
use anyhow::Result;
use ndarray::aview1;

pub fn fit(inputs: FitInputs, resolver: &mut Resolver) -> Result<MethodFit> {
    let FitInputs { data, test, .. } = inputs;
    let all_rows = data.rows.all();
    let missing = resolver.missing(test)?;
    let statistics = Statistics::of(&data.rows, &all_rows);
    let scale = resolver.centred_scale(&statistics);
    let preprocessor = Preprocessor::new(inputs, PreprocessSpec { scale, missing });
    let preprocess = preprocessor.filling_by_pca(&statistics)?;

    let Classes { rows: labelled, names, of_row } = data.classes(&all_rows)?;
    let classes: Vec<_> = labelled.iter().map(|&row| of_row[row]).collect();
    let (dim, shrinkage) = resolver.lda(names.len())?;
    let Lda { network, shrinkage } =
        preprocessor.sample(&labelled, &statistics, &preprocess).lda(&classes, dim, shrinkage)?;
    resolver.record_shrinkage(shrinkage);
    let pca = preprocessor.sample(&all_rows, &statistics, &preprocess).pca(dim)?;
    let error = Some(errors(&network, inputs)?);

    let settings = resolver.record();
    let mut detector = Detector::fit(&network, data, &labelled, &settings.score)?;
    detector.novelty = Novelty::of(data, &statistics);
    if let Some(test) = test {
        detector.calibration = alarm::calibrate_on_test(&detector, &network, test, &settings.data)?;
    }
    let model = Model::Lda(EncoderDecoder {
        detector: Some(detector),
        ..EncoderDecoder::new(network, Default::default())
    });
    let metrics = Metrics {
        error,
        pca_error: Some(errors(&pca.network()?, inputs)?),
        in_data_units: preprocess.common_scale().is_some(),
        pca: pca.explained(),
        ..Metrics::of(&model, data.rows.features(), labelled.len())
    };
    Ok(MethodFit { model, metrics, history: Vec::new(), codes: None })
}

fn errors(network: &Network, inputs: FitInputs) -> Result<Errors> {
    let mean = |data: &Dataset| {
        anyhow::Ok(aview1(&network.errors(data, &data.rows.all())?).mean().unwrap_or(0.0))
    };
    let test = inputs.test.map(mean).transpose()?;
    Ok(Errors { train: mean(inputs.data)?, test, ..Errors::default() })
}
