//! What happens to a row before the network sees it.

use super::{Corruption, ObjectiveSpec};
use crate::data::Statistics;
use crate::kernels::{Lanes, Matrix, vectors, vectors_mut};
use crate::nn::{Bounds, Preprocess};
use crate::util::noise::Noise;
use pulp::Simd;

/// Puts the noise of a denoising autoencoder on rows, in the network's units.
pub enum Corrupter {
    Gaussian {
        deviation: f32,
    },
    /// A `share` of the cells take one of two rows' values, each as often.
    Replace {
        share: f32,
        by: [Matrix; 2],
    },
}

impl Corrupter {
    pub fn new(
        settings: &ObjectiveSpec,
        preprocess: &Preprocess,
        statistics: &Statistics,
    ) -> Option<Self> {
        let (level, unit) = (settings.noise_level, preprocess.common_scale());
        let range =
            Bounds::observed(statistics, unit.is_some() && !preprocess.schema.has_categories());
        let by = match settings.noise {
            Corruption::None => return None,
            Corruption::Gaussian => {
                return Some(Self::Gaussian { deviation: (level / unit.unwrap_or(1.0)) as f32 });
            }
            Corruption::SaltAndPepper => range,
            Corruption::Masking => {
                // Zero, where a scaled column never comes near it, would be an outlier and not a blank.
                let is_blank = |at: usize| {
                    preprocess.scaling().is_none()
                        || (range.low[at]..=range.high[at]).contains(&0.0)
                };
                let blank: Vec<_> = (0..range.low.len())
                    .map(|at| if is_blank(at) { 0.0 } else { statistics.mean[at] })
                    .collect();
                Bounds { low: blank.clone(), high: blank }
            }
        };
        Some(Self::Replace {
            share: level as f32,
            by: by.scaled(preprocess.scaling()).map(|row| Matrix::from_row(&row)),
        })
    }

    /// `inputs` holds `rows`, each of which takes its child of `noise`.
    pub fn apply(&self, noise: Noise, rows: &[usize], inputs: &mut Matrix) {
        crate::kernels::arch().dispatch(Alter { corrupter: Some(self), noise, rows, inputs });
    }
}

/// Makes each value 1 with its own value as the chance, and otherwise 0. NaN stays.
pub fn binarize(noise: Noise, rows: &[usize], inputs: &mut Matrix) {
    crate::kernels::arch().dispatch(Alter { corrupter: None, noise, rows, inputs });
}

struct Alter<'a> {
    /// `None` binarizes.
    corrupter: Option<&'a Corrupter>,
    noise: Noise,
    rows: &'a [usize],
    inputs: &'a mut Matrix,
}

impl pulp::WithSimd for Alter<'_> {
    type Output = ();

    #[inline(always)]
    fn with_simd<S: Simd>(self, simd: S) {
        for (at, &row) in self.rows.iter().enumerate() {
            let noise = self.noise.child(row as u64);
            for (vector, cell) in
                vectors_mut::<S>(self.inputs.padded_mut(at)).iter_mut().enumerate()
            {
                let x = Lanes(simd, *cell);
                let altered = match self.corrupter {
                    None => (x - noise.uniform(simd, vector)).if_positive(x.constant(1.0), x * 0.0),
                    Some(&Corrupter::Gaussian { deviation }) => {
                        noise.normal(simd, vector).mul_add(x.constant(deviation), x)
                    }
                    Some(Corrupter::Replace { share, by: [low, high] }) => {
                        let draw = noise.uniform(simd, vector);
                        let low = Lanes(simd, vectors::<S>(low.padded(0))[vector]);
                        let high = Lanes(simd, vectors::<S>(high.padded(0))[vector]);
                        (draw - *share).if_positive(x, (draw - share / 2.0).if_positive(high, low))
                    }
                };
                *cell = altered.1;
            }
            self.inputs.clear_padding(at);
        }
    }
}
