//! Which method a comparison speaks for, for each purpose.

use super::compare::{Comparison, MethodScores};
use crate::eval::{Measure, PairedComparison, Winner};
use crate::model::Method;

/// What a method must add to the mean of trustworthiness and continuity.
const WORTHWHILE_NEIGHBORHOOD: f64 = 0.01;
/// A smaller error is exact but for rounding, and cannot be beaten.
const EXACT_ERROR: f64 = 1e-9;

/// What codes may be wanted for.
#[derive(Clone, Copy)]
pub enum Purpose {
    Reconstruction,
    Neighborhoods,
    Classification,
}

impl Purpose {
    const ALL: [Self; 3] = [Self::Reconstruction, Self::Neighborhoods, Self::Classification];

    /// Higher is better. `None` for a method that does not serve this purpose.
    fn merit(self, scores: &MethodScores) -> Option<f64> {
        match self {
            Self::Reconstruction => Some(-scores.error?),
            Self::Neighborhoods => Some((scores.trustworthiness? + scores.continuity?) / 2.0),
            Self::Classification => scores.neighbor_accuracy,
        }
    }

    /// Whether `candidate` is clearly better than `rival`, on rows in these `groups`.
    fn beats(self, candidate: &MethodScores, rival: &MethodScores, groups: &[usize]) -> bool {
        let wins = |measure, candidate: &[f64], rival: &[f64]| {
            PairedComparison::new(measure, candidate, rival, groups)
                .is_some_and(|comparison| comparison.winner() == Winner::Candidate)
        };
        match self {
            Self::Reconstruction => {
                rival.error.is_some_and(|error| error > EXACT_ERROR)
                    && wins(Measure::Loss, &candidate.errors, &rival.errors)
            }
            Self::Neighborhoods => match (self.merit(candidate), self.merit(rival)) {
                (Some(candidate), Some(rival)) => candidate - rival >= WORTHWHILE_NEIGHBORHOOD,
                _ => false,
            },
            Self::Classification => wins(Measure::Score, &candidate.hits, &rival.hits),
        }
    }
}

/// Which method `compare` recommends for each purpose. It is PCA, unless another method is clearly better.
pub struct MethodAdvice {
    /// The most codes that were compared, which the advice is for.
    pub dim: usize,
    /// Each method that is advised, with what for.
    pub choices: Vec<(Method, Vec<Purpose>)>,
    /// The purposes for which PCA had rivals, and none clearly beat it. They are not in `choices`.
    pub ties: Vec<Purpose>,
}

impl Comparison {
    /// `None` if no method could be fitted.
    pub fn advice(&self) -> Option<MethodAdvice> {
        let dim = self.fitted().map(|scores| scores.dim).max()?;
        // LDA may have fewer codes than the others, and takes part with the most that it has.
        let has_most_codes = |scores: &&MethodScores| {
            self.fitted().all(|other| other.method != scores.method || other.dim <= scores.dim)
        };
        let contenders: Vec<_> = self.fitted().filter(has_most_codes).collect();
        let pca = contenders.iter().find(|scores| scores.method == Method::Pca);
        let mut advice = MethodAdvice { dim, choices: Vec::new(), ties: Vec::new() };
        for purpose in Purpose::ALL {
            let merits =
                contenders.iter().filter_map(|scores| Some((purpose.merit(scores)?, scores)));
            let Some((_, best)) = merits.max_by(|a, b| a.0.total_cmp(&b.0)) else { continue };
            let method =
                pca.filter(|pca| !purpose.beats(best, pca, &self.groups)).unwrap_or(best).method;
            match advice.choices.iter_mut().find(|(chosen, _)| *chosen == method) {
                _ if method == Method::Pca && contenders.len() > 1 => advice.ties.push(purpose),
                Some((_, purposes)) => purposes.push(purpose),
                None => advice.choices.push((method, vec![purpose])),
            }
        }
        Some(advice)
    }
}
