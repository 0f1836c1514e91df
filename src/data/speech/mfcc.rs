//! Mel-frequency cepstral coefficients, with Kaldi's defaults and no dither.

use super::CEPSTRA;
use anyhow::{Result, ensure};
use ndarray::{Array1, Array2, aview1};
use realfft::{RealFftPlanner, RealToComplex};
use std::f64::consts::PI;
use std::sync::Arc;

const MEL_BINS: usize = 23;
const LOWEST_HZ: f64 = 20.0;
const PREEMPHASIS: f32 = 0.97;
const LIFTER: f64 = 22.0;

/// Computes the mel cepstra of sound.
/// Frames are 25 ms long and 10 ms apart, and lie wholly within the recording.
pub struct Mfcc {
    window: Vec<f32>,
    /// The samples from one frame to the next.
    shift: usize,
    transform: Arc<dyn RealToComplex<f32>>,
    /// Each triangle's first frequency bin, and its weights.
    filters: Vec<(usize, Vec<f32>)>,
    /// `[CEPSTRA, MEL_BINS]`: the cosine transform, liftered.
    cosines: Array2<f32>,
}

fn mel(hertz: f64) -> f64 {
    1127.0 * (hertz / 700.0).ln_1p()
}

fn floored_ln(energy: f32) -> f32 {
    energy.max(f32::EPSILON).ln()
}

impl Mfcc {
    pub fn new(rate: u32) -> Result<Self> {
        ensure!(
            (4000..=384_000).contains(&rate),
            "the sample rate is {rate} Hz; speech takes 4,000 to 384,000"
        );
        let length = rate as usize / 40;
        let shift = rate as usize / 100;
        let size = length.next_power_of_two();
        // Povey's window.
        let taper = |sample| {
            (0.5 - 0.5 * (2.0 * PI * sample as f64 / (length - 1) as f64).cos()).powf(0.85)
        };
        let low = mel(LOWEST_HZ);
        let high = mel(f64::from(rate) / 2.0);
        let filter = |centre: usize| {
            let weight = |bin: usize| {
                let place = (mel(bin as f64 * f64::from(rate) / size as f64) - low) / (high - low);
                (1.0 - (place * (MEL_BINS + 1) as f64 - centre as f64).abs()) as f32
            };
            let first = (0..size / 2).find(|&bin| weight(bin) > 0.0).unwrap_or(0);
            (first, (first..size / 2).map(weight).take_while(|&value| value > 0.0).collect())
        };
        let cosine = |(order, bin): (usize, usize)| {
            let order = order as f64;
            let bins = MEL_BINS as f64;
            let lifter = 1.0 + 0.5 * LIFTER * (PI * order / LIFTER).sin();
            (lifter * (2.0 / bins).sqrt() * (PI / bins * (bin as f64 + 0.5) * order).cos()) as f32
        };
        Ok(Self {
            window: (0..length).map(|sample| taper(sample) as f32).collect(),
            shift,
            transform: RealFftPlanner::new().plan_fft_forward(size),
            filters: (1..=MEL_BINS).map(filter).collect(),
            cosines: Array2::from_shape_fn((CEPSTRA, MEL_BINS), cosine),
        })
    }

    /// `[frames, CEPSTRA]`, for samples in the range of 16-bit integers. The log energy stands in
    /// place of coefficient 0.
    pub fn of(&self, samples: &[f32]) -> Result<Array2<f32>> {
        let frames = samples.windows(self.window.len()).step_by(self.shift);
        let mut cepstra = Array2::zeros((frames.len(), CEPSTRA));
        let mut signal = self.transform.make_input_vec();
        let mut spectrum = self.transform.make_output_vec();
        let mut scratch = self.transform.make_scratch_vec();
        for (frame, mut out) in frames.zip(cepstra.rows_mut()) {
            let centred = &aview1(frame) - aview1(frame).sum() / frame.len() as f32;
            signal[frame.len()..].fill(0.0);
            for (sample, (value, taper)) in signal.iter_mut().zip(&self.window).enumerate() {
                *value =
                    (centred[sample] - PREEMPHASIS * centred[sample.saturating_sub(1)]) * taper;
            }
            self.transform.process_with_scratch(&mut signal, &mut spectrum, &mut scratch)?;
            let band = |(first, weights): &(usize, Vec<f32>)| {
                floored_ln(
                    weights.iter().zip(&spectrum[*first..]).map(|(w, z)| w * z.norm_sqr()).sum(),
                )
            };
            out.assign(&self.cosines.dot(&self.filters.iter().map(band).collect::<Array1<_>>()));
            out[0] = floored_ln(centred.dot(&centred));
        }
        Ok(cepstra)
    }
}
