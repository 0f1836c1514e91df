//! Takes the place of `wav` in a build without the feature `sound`.

use super::Utterance;
use anyhow::Result;

pub fn is_wav(head: &[u8]) -> bool {
    let has_wave_form = head.get(8..12) == Some(b"WAVE");
    // Wave64 begins with a GUID instead.
    has_wave_form || head.starts_with(b"riff\x2E\x91\xCF\x11")
}

pub fn read<Bytes>(
    _names: &[String],
    _open: impl Fn(usize) -> Result<Bytes>,
) -> Result<(Vec<Utterance>, u32)> {
    Err(crate::data::missing_feature("reading WAV files", "sound"))
}
