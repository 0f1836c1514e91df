//! WAV recordings as cepstra.

use super::Utterance;
use super::mfcc::Mfcc;
use crate::text::quoted;
use anyhow::{Context, Result, ensure};
use hound::{SampleFormat, WavReader};
use rayon::prelude::*;
use std::io::Read;

pub fn is_wav(head: &[u8]) -> bool {
    head.starts_with(b"RIFF") && head.get(8..12) == Some(b"WAVE")
}

/// The sample rate, and the mean of the channels in the range of 16-bit integers.
fn samples(source: impl Read) -> Result<(u32, Vec<f32>)> {
    let mut reader = WavReader::new(source)?;
    let spec = reader.spec();
    let values: Result<Vec<f32>, _> = match spec.sample_format {
        SampleFormat::Float => reader.samples::<f32>().map(|it| it.map(|x| x * 32768.0)).collect(),
        SampleFormat::Int => {
            let gain = 2.0_f32.powi(16 - i32::from(spec.bits_per_sample));
            reader.samples::<i32>().map(|it| it.map(|x| x as f32 * gain)).collect()
        }
    };
    let values = values?;
    ensure!(values.iter().all(|value| value.is_finite()), "a sample is NaN or infinite");
    let mean = |channels: &[f32]| channels.iter().sum::<f32>() / channels.len() as f32;
    Ok((spec.sample_rate, values.chunks(spec.channels.into()).map(mean).collect()))
}

/// The recordings `names`, of which `open` gives each by its place, and their common sample rate.
pub fn read<R: Read>(
    names: &[String],
    open: impl Fn(usize) -> Result<R> + Sync,
) -> Result<(Vec<Utterance>, u32)> {
    let decode = |at: usize| {
        let unreadable =
            || format!("{} is truncated, damaged, or not PCM or float WAV", quoted(&names[at]));
        samples(open(at)?).with_context(unreadable)
    };
    let rate = decode(0)?.0;
    let mfcc = Mfcc::new(rate)?;
    let utterance = |(at, name): (usize, &String)| {
        let (own, samples) = decode(at)?;
        ensure!(
            own == rate,
            "{} is sampled at {own} Hz, and {} at {rate} Hz; resample them to one rate",
            quoted(name),
            quoted(&names[0])
        );
        Ok(Utterance { name: name.clone(), frames: mfcc.of(&samples)? })
    };
    Ok((names.par_iter().enumerate().map(utterance).collect::<Result<_>>()?, rate))
}
