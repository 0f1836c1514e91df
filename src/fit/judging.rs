//! The third stage of a fit: it measures the candidates on rows that they have not seen, and chooses.

use super::candidates::{Candidates, KeptCandidate, TrainedAutoencoder};
use super::inputs::FitInputs;
use super::metrics::{Errors, LikelihoodOn};
use super::setup::{FitSpec, Split};
use crate::data::{DataSettings, Dataset, Grouping, thinned};
use crate::eval::{JudgedOn, Likelihood, LikelihoodSettings, Outcome, RowErrors, Verdict};
use anyhow::{Result, ensure};
use ndarray::aview1;

/// This many training rows of a fold show how far it overfits.
const MAX_FITTED_ROWS: usize = 2000;

/// The candidates of every split, with their errors on the rows that each held out.
pub struct Evaluation<'a> {
    pub inputs: FitInputs<'a>,
    pub grouping: &'a Grouping,
    /// The candidates of the split whose network may be saved.
    pub main: &'a Candidates,
    folds: &'a [Candidates],
    held_out: RowErrors,
}

/// Which candidate to keep.
pub fn choose(spec: &FitSpec, verdict: Option<&Verdict>) -> KeptCandidate {
    match verdict {
        _ if spec.autoencoder.is_none() => KeptCandidate::Pca,
        _ if !spec.fallback => KeptCandidate::Autoencoder,
        Some(verdict) if verdict.outcome == Outcome::Autoencoder => KeptCandidate::Autoencoder,
        Some(verdict) if verdict.clamp_helps_pca() => KeptCandidate::ClampedPca,
        Some(_) | None => KeptCandidate::Pca,
    }
}

impl<'a> Evaluation<'a> {
    pub fn new(
        inputs: FitInputs<'a>,
        grouping: &'a Grouping,
        main: &'a Candidates,
        folds: &'a [Candidates],
    ) -> Result<Self> {
        let mut evaluation = Self { inputs, grouping, main, folds, held_out: RowErrors::default() };
        for judged in evaluation.judged() {
            evaluation.held_out.append(judged.errors(
                inputs.data,
                &judged.split.holdout,
                grouping,
            )?);
        }
        Ok(evaluation)
    }

    /// The candidates whose held-out rows count: those of the folds, or with none the main ones.
    pub fn judged(&self) -> &'a [Candidates] {
        if self.folds.is_empty() { std::slice::from_ref(self.main) } else { self.folds }
    }

    /// Compares the network with PCA on the most honest rows that there are. `data_settings` say
    /// which of the test rows belong together.
    pub fn verdict(&self, spec: &FitSpec, data_settings: &DataSettings) -> Result<Option<Verdict>> {
        let FitInputs { data, test, start, .. } = self.inputs;
        // With more codes than features, PCA has nothing to leave out.
        if spec.autoencoder.is_none() || spec.dim > data.rows.features() {
            return Ok(None);
        }
        let validation = &self.main.split.validation;
        // Test rows give the verdict only where it decides nothing.
        let verdict = match test.filter(|_| !spec.fallback) {
            _ if !self.folds.is_empty() => self.cross_validated()?,
            _ if !self.held_out.pca.is_empty() => Verdict::new(&self.held_out, JudgedOn::Holdout),
            _ if validation.is_empty() && start.is_none() => None,
            Some(test) => {
                let grouping = Grouping::of_test(test, data_settings)?;
                let errors = self.main.errors(test, &test.rows.all(), &grouping)?;
                return Ok(Verdict::new(&errors, JudgedOn::Test));
            }
            // A model that is trained further may have seen the validation rows before.
            None if start.is_some() => None,
            None => {
                let errors = self.main.errors(data, validation, self.grouping)?;
                Verdict::new(&errors, JudgedOn::Validation)
            }
        };
        Ok(if self.grouping.summary.too_few { verdict.map(Verdict::without_win) } else { verdict })
    }

    fn cross_validated(&self) -> Result<Option<Verdict>> {
        let mut fitted = RowErrors::default();
        for fold in self.folds {
            let rows = thinned(&fold.split.train, MAX_FITTED_ROWS);
            fitted.append(fold.errors(self.inputs.data, &rows, self.grouping)?);
        }
        Ok(Verdict::cross_validated(&self.held_out, &fitted, self.folds.len()))
    }

    /// The mean errors of the `choice` among the `kept` candidates, on each set of rows.
    pub fn errors(&self, kept: &Candidates, choice: KeptCandidate) -> Result<Errors> {
        let FitInputs { data, test, progress, .. } = self.inputs;
        let mean = |candidates: &Candidates, data: &Dataset, rows: &[usize]| {
            anyhow::Ok(aview1(&candidates.network(choice).errors(data, rows)?).mean())
        };
        // PCA's error on its own rows mostly follows from its variances.
        let train = match kept.pca.training_error(kept.split.train.len()) {
            Some(error) if choice == KeptCandidate::Pca => error,
            _ => mean(kept, data, &kept.measured_rows(progress))?.unwrap_or(0.0),
        };
        let held_out = match choice {
            KeptCandidate::Autoencoder => &self.held_out.autoencoder,
            KeptCandidate::Pca => &self.held_out.pca,
            KeptCandidate::ClampedPca => &self.held_out.clamped_pca,
        };
        let errors = Errors {
            train,
            // A PCA that was fitted again has seen the validation rows, and the main one has not.
            validation: mean(self.main, data, &self.main.split.validation)?,
            held_out: aview1(held_out).mean(),
            test: test.map(|test| mean(kept, test, &test.rows.all())).transpose()?.flatten(),
        };
        ensure!(
            errors.is_finite(),
            "{}: its squared errors overflow 32-bit numbers; give <data.scale=auto>",
            data.name
        );
        Ok(errors)
    }

    /// The likelihood of the test rows, or else of the most honest ones that there are.
    pub fn likelihood(
        &self,
        trained: &TrainedAutoencoder,
        settings: &LikelihoodSettings,
    ) -> Result<Option<LikelihoodOn>> {
        let FitInputs { data, test, progress, .. } = self.inputs;
        let Split { train, validation, holdout } = &self.main.split;
        let (name, data, rows) = match test {
            Some(test) => ("test", test, &test.rows.all()),
            None if !holdout.is_empty() => ("held-out", data, holdout),
            None if !validation.is_empty() => ("validation", data, validation),
            None => ("training", data, train),
        };
        let TrainedAutoencoder { network, objective, .. } = trained;
        let likelihood = Likelihood::of(network, objective, data, rows, settings, progress)?;
        Ok(likelihood.map(|figures| LikelihoodOn { on: name.into(), figures }))
    }
}
