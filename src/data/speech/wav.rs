//! WAV recordings as cepstra.

use super::mfcc::Mfcc;
use super::{Utterance, wav_header};
use crate::util::files::MAX_BYTES;
use crate::util::text::quoted;
use crate::util::unwind;
use anyhow::{Context, Result, ensure};
use rayon::prelude::*;
use ryf::{ChannelMode, DecodeOptions};
use std::ops::Deref;

pub fn is_wav(head: &[u8]) -> bool {
    ryf::sniff_wav(head)
}

/// The sample rate, and the mean of the channels in the range of 16-bit integers.
fn samples(mut bytes: Vec<u8>) -> Result<(u32, Vec<f32>)> {
    wav_header::mend_sizes(&mut bytes);
    wav_header::clear_sample_count(&mut bytes);
    let interleaved = wav_header::mend_format(&mut bytes);
    wav_header::check_whole(&bytes)?;
    let options = DecodeOptions::unbounded()
        .with_channel_mode(ChannelMode::Mono)
        .with_max_output_bytes(MAX_BYTES);
    let mut sound = ryf::decode_bytes(&bytes, options)?;
    let mut samples = sound.channels.pop().unwrap_or_default();
    if interleaved > 1 {
        let mean = |channels: &[f32]| channels.iter().sum::<f32>() / interleaved as f32;
        samples = samples.chunks_exact(interleaved).map(mean).collect();
    }
    samples.iter_mut().for_each(|sample| *sample *= 32768.0);
    ensure!(samples.iter().all(|sample| sample.is_finite()), "a sample is NaN or infinite");
    Ok((sound.sample_rate, samples))
}

/// The cepstra of the recordings `names`, and their common sample rate. `open` gives the bytes of
/// each by its index.
pub fn read<Bytes: Deref<Target = [u8]>>(
    names: &[String],
    open: impl Fn(usize) -> Result<Bytes> + Sync,
) -> Result<(Vec<Utterance>, u32)> {
    let decode = |index: usize| {
        let decoded = open(index).and_then(|bytes| unwind::in_decoder(|| samples(bytes.to_vec())));
        decoded.with_context(|| format!("cannot read {} as WAV", quoted(&names[index])))
    };
    let rate = decode(0)?.0;
    let mfcc = Mfcc::new(rate)?;
    let utterance = |(index, name): (usize, &String)| {
        let (other_rate, samples) = decode(index)?;
        ensure!(
            other_rate == rate,
            "{} is sampled at {other_rate} Hz, and {} at {rate} Hz; resample them to one rate",
            quoted(name),
            quoted(&names[0])
        );
        Ok(Utterance { name: name.clone(), frames: mfcc.of(&samples)? })
    };
    Ok((names.par_iter().enumerate().map(utterance).collect::<Result<_>>()?, rate))
}
