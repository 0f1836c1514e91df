//! The WAV headers that the decoder alone would refuse or misread.

use anyhow::{Context, Result, ensure};
use ryf::ByteSource;
use std::ops::Range;

/// A program that writes to a pipe cannot go back to fill in the size, and states about the most
/// that its field can hold as a signed number, or more.
const UNKNOWN_SIZE_32: u32 = 0x7FFF_0000;
const UNKNOWN_SIZE_64: u64 = 0x7FFF_0000_0000_0000;
/// The decoder takes no more.
const MAX_CHANNELS: u16 = 26;

// RF64 keeps its sizes in the `ds64` chunk, which comes first.
const RF64_FILE_SIZE: Range<usize> = 20..28;
const RF64_SOUND_SIZE: Range<usize> = 28..36;
const RF64_SAMPLE_COUNT: Range<usize> = 36..44;

// Places among the format chunk's 16-bit fields.
const TAG: usize = 0;
const CHANNELS: usize = 1;
const BLOCK_SIZE: usize = 6;
const BITS: usize = 7;

// Values of the tag.
const PCM: u16 = 1;
const FLOAT: u16 = 3;
const EXTENSIBLE: u16 = 0xFFFE;

/// Marks as unknown the sizes that cannot be trusted, by setting all of their bits.
pub fn mend_sizes(bytes: &mut [u8]) {
    let Some(start) = find_chunk(bytes, b"data") else { return };
    let (file_size, sound_size) = if bytes.starts_with(b"RIFF") {
        (4..8, start - 4..start)
    } else if start >= RF64_SAMPLE_COUNT.end {
        (RF64_FILE_SIZE, RF64_SOUND_SIZE)
    } else {
        return;
    };
    // A recorder that was cut off leaves the sizes of an empty file before its sound.
    let states_no_sound = little_endian(&bytes[sound_size.clone()]) == 0;
    let states_only_a_header = little_endian(&bytes[file_size.clone()]) <= start as u64;
    if states_no_sound && states_only_a_header {
        bytes[sound_size].fill(0xFF);
    }
    // Many programs get the whole file's size wrong, and each chunk has its own.
    bytes[file_size].fill(0xFF);
}

/// Clears the stated number of samples, at which the decoder would stop. Editors leave it stale,
/// and libsndfile goes by the size of the sound alone.
pub fn clear_sample_count(bytes: &mut [u8]) {
    let in_fact = find_chunk(bytes, b"fact").map(|start| start..start + 4);
    let in_ds64 = find_chunk(bytes, b"ds64").map(|_| RF64_SAMPLE_COUNT);
    for field in [in_fact, in_ds64].into_iter().flatten() {
        bytes.get_mut(field).unwrap_or_default().fill(0);
    }
}

/// Rewrites the format to what libsndfile takes it to mean. Gives how many decoded samples make
/// one instant, which is 1 unless there are too many channels for the decoder to mix.
pub fn mend_format(bytes: &mut [u8]) -> usize {
    let Some(start) = find_chunk(bytes, b"fmt ") else { return 1 };
    let (fields, _) = bytes[start..].as_chunks_mut::<2>();
    let Some(format) = fields.first_chunk_mut::<8>() else { return 1 };
    let field = |index: usize| u16::from_le_bytes(format[index]);
    let tag = field(TAG);
    let channels = field(CHANNELS);
    let bits = field(BITS);
    let sample_size = field(BLOCK_SIZE).checked_div(channels).unwrap_or(0);
    // Samples of 12 bits in 16, or of 24 in 32, lie in the high bits, and read as the wider type.
    if tag == PCM && sample_size <= 4 && bits < 8 * sample_size {
        format[BITS] = (8 * sample_size).to_le_bytes();
    }
    if channels <= MAX_CHANNELS || ![PCM, FLOAT, EXTENSIBLE].contains(&tag) {
        return 1;
    }
    format[CHANNELS] = 1_u16.to_le_bytes();
    format[BLOCK_SIZE] = sample_size.to_le_bytes();
    channels.into()
}

/// Refuses a file that holds less sound than it states, which the decoder would take without a
/// word.
pub fn check_whole(bytes: &[u8]) -> Result<()> {
    let start = ryf::probe(&mut ByteSource::from_slice(bytes))?.data_pos;
    let (header, sound) = bytes.split_at_checked(start as usize).context("truncated")?;
    let Some(stated) = stated_size(header) else { return Ok(()) };
    ensure!(
        stated <= sound.len() as u64,
        "truncated: it states {stated} bytes of sound, and holds {}",
        sound.len()
    );
    Ok(())
}

/// The bytes of sound that should follow `header`, if its writer knew.
fn stated_size(header: &[u8]) -> Option<u64> {
    let known_32 = |size: u32| (size < UNKNOWN_SIZE_32).then_some(u64::from(size));
    let known_64 = |size: u64| (size < UNKNOWN_SIZE_64).then_some(size);
    match header.first_chunk()? {
        b"RIFF" => known_32(u32::from_le_bytes(*header.last_chunk()?)),
        b"RIFX" => known_32(u32::from_be_bytes(*header.last_chunk()?)),
        b"RF64" | b"BW64" => known_64(little_endian(header.get(RF64_SOUND_SIZE)?)),
        // Wave64 counts the 24 bytes of the chunk's own header.
        _ => known_64(u64::from_le_bytes(*header.last_chunk()?).saturating_sub(24)),
    }
}

/// Where the body of the chunk `name` starts, in a little-endian RIFF or RF64 file.
fn find_chunk(bytes: &[u8], name: &[u8; 4]) -> Option<usize> {
    if !matches!(bytes.first_chunk()?, b"RIFF" | b"RF64" | b"BW64") {
        return None;
    }
    let mut offset = 12;
    loop {
        let (chunk_name, size) = bytes.get(offset..offset + 8)?.split_at(4);
        offset += 8;
        if chunk_name == name {
            return Some(offset);
        }
        // A chunk of an odd size is followed by a byte of padding.
        offset += (little_endian(size) as usize).next_multiple_of(2);
    }
}

fn little_endian(field: &[u8]) -> u64 {
    field.iter().rev().fold(0, |number, &byte| (number << 8) | u64::from(byte))
}
