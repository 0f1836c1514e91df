//! Mel-frequency cepstral coefficients and their differences, with Kaldi's defaults and no dither.

use anyhow::{Result, ensure};
use ndarray::{Array1, Array2, ArrayView2, Axis, aview1, concatenate};
use realfft::{RealFftPlanner, RealToComplex};
use std::f64::consts::PI;
use std::sync::Arc;

pub const CEPSTRA: usize = 13;
const MEL_BINS: usize = 23;
const LOWEST_HZ: f64 = 20.0;
const PREEMPHASIS: f32 = 0.97;
const LIFTER: f64 = 22.0;

/// Frames are 25 ms long and 10 ms apart, and lie wholly within the recording.
pub struct Mfcc {
    window: Vec<f32>,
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
        let (length, shift) = (rate as usize / 40, rate as usize / 100);
        let size = length.next_power_of_two();
        // Povey's window.
        let taper =
            |at| (0.5 - 0.5 * (2.0 * PI * at as f64 / (length - 1) as f64).cos()).powf(0.85);
        let (low, high) = (mel(LOWEST_HZ), mel(f64::from(rate) / 2.0));
        let filter = |centre: usize| {
            let weight = |bin: usize| {
                let place = (mel(bin as f64 * f64::from(rate) / size as f64) - low) / (high - low);
                (1.0 - (place * (MEL_BINS + 1) as f64 - centre as f64).abs()) as f32
            };
            let first = (0..size / 2).find(|&bin| weight(bin) > 0.0).unwrap_or(0);
            (first, (first..size / 2).map(weight).take_while(|&it| it > 0.0).collect())
        };
        let cosine = |(order, bin): (usize, usize)| {
            let (order, bins) = (order as f64, MEL_BINS as f64);
            let lifter = 1.0 + 0.5 * LIFTER * (PI * order / LIFTER).sin();
            (lifter * (2.0 / bins).sqrt() * (PI / bins * (bin as f64 + 0.5) * order).cos()) as f32
        };
        Ok(Self {
            window: (0..length).map(|at| taper(at) as f32).collect(),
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
        let (mut signal, mut spectrum) =
            (self.transform.make_input_vec(), self.transform.make_output_vec());
        let mut scratch = self.transform.make_scratch_vec();
        for (frame, mut out) in frames.zip(cepstra.rows_mut()) {
            let centred = &aview1(frame) - aview1(frame).sum() / frame.len() as f32;
            signal[frame.len()..].fill(0.0);
            for (at, (value, taper)) in signal.iter_mut().zip(&self.window).enumerate() {
                *value = (centred[at] - PREEMPHASIS * centred[at.saturating_sub(1)]) * taper;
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

/// Appends Δ and ΔΔ as Kaldi's `add-deltas` does: a regression over ±2 frames, and that filter
/// applied twice. The first and last frames repeat beyond the ends.
pub fn with_deltas(frames: ArrayView2<f32>) -> Array2<f32> {
    const FIRST: [f32; 5] = [-0.2, -0.1, 0.0, 0.1, 0.2];
    const SECOND: [f32; 9] = [0.04, 0.04, 0.01, -0.04, -0.1, -0.04, 0.01, 0.04, 0.04];
    let filtered = |taps: &[f32]| {
        let mut sums = Array2::zeros(frames.dim());
        for (at, mut sum) in sums.rows_mut().into_iter().enumerate() {
            for (offset, &tap) in taps.iter().enumerate() {
                let source = (at + offset).saturating_sub(taps.len() / 2).min(frames.nrows() - 1);
                sum.scaled_add(tap, &frames.row(source));
            }
        }
        sums
    };
    concatenate![Axis(1), frames, filtered(&FIRST), filtered(&SECOND)]
}
