//! Image files, alone or in a folder whose subfolders are labels.

use super::decode::{self, ImageHeader};
use super::resize::shrinking_warning;
use crate::data::array::Array;
use crate::data::rows::check_features;
use crate::data::{Dataset, MetadataColumn, Note, Real, Schema, Values, folders};
use crate::util::{files, text, unwind};
use anyhow::{Context, Result};
use rayon::prelude::*;
use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

/// Images with more pixels than this squared are shrunk to half this side, unless told otherwise.
const LARGE_SIDE: u32 = 128;

/// Takes the size and the channels from `fitted`, where there is a model.
pub fn read(
    root: &Path,
    paths: &[PathBuf],
    resize: Option<[u32; 2]>,
    fitted: Option<&Schema>,
) -> Result<Dataset<'static>> {
    let read_header = |path: &PathBuf| {
        unwind::in_decoder(|| ImageHeader::read(path)).with_context(|| path.display().to_string())
    };
    let headers = paths.par_iter().map(read_header).collect::<Result<Vec<_>>>()?;
    let has_colour = headers.iter().any(|header| header.color.has_color());
    let (size, channels) = match fitted.map(|schema| &schema.shape[..]) {
        Some(&[height, width]) => ([height as u32, width as u32], 1),
        Some(&[height, width, channels @ (1 | 3)]) => ([height as u32, width as u32], channels),
        _ => (resize.unwrap_or_else(|| usual_size(&headers)), if has_colour { 3 } else { 1 }),
    };
    let mut shape = vec![paths.len(), size[0] as usize, size[1] as usize];
    shape.extend((channels == 3).then_some(3));
    check_features(shape[1].saturating_mul(shape[2]).saturating_mul(channels))?;
    let layout = PixelLayout { size, channels };
    // More than a byte for a channel.
    let is_deep =
        headers.iter().any(|header| header.color.bytes_per_pixel() > header.color.channel_count());
    let values = if is_deep {
        Values::F32(layout.read_all(paths, &headers, f32::narrow)?.into())
    } else {
        Values::pixels(layout.read_all(paths, &headers, |level| (level * 255.0).round() as u8)?)
    };
    let mut data = Dataset::from_array(Array { shape, values, is_float64: false })?;
    let resized = headers.iter().filter(|header| header.size != size).count();
    let finding = format!("{}x{}, {resized} of {} resized", size[0], size[1], paths.len());
    data.notes.push(Note::new("images", finding, "--resize HEIGHTxWIDTH"));
    if fitted.is_some() || resize.is_none() {
        data.warnings.extend(shrinking_warning(headers.iter().map(|header| header.size), size));
    }
    let names = folders::relative_names(root, paths);
    let stacks = names.iter().zip(&headers).filter(|(_, header)| header.has_more_frames);
    let stacks: Vec<_> = stacks.map(|(name, _)| name).collect();
    if !stacks.is_empty() {
        data.warnings
            .push(format!("read only the first page or frame of {}", text::listed(stacks)));
    }
    data.ids.push(MetadataColumn::new("file", names));
    folders::label_by_subfolder(&mut data);
    Ok(data)
}

/// The commonest size, shrunk if it is large.
fn usual_size(headers: &[ImageHeader]) -> [u32; 2] {
    let mut counts = BTreeMap::new();
    headers.iter().for_each(|header| *counts.entry(header.size).or_insert(0) += 1);
    let size = counts.into_iter().max_by_key(|&(_, count)| count).map_or([1, 1], |(size, _)| size);
    let longest = size[0].max(size[1]);
    let large = size[0] * size[1] > LARGE_SIDE * LARGE_SIDE;
    size.map(|side| if large { (side * (LARGE_SIDE / 2)).div_ceil(longest) } else { side })
}

/// The height, the width and the channels that all images are brought to.
struct PixelLayout {
    size: [u32; 2],
    channels: usize,
}

impl PixelLayout {
    /// The cells of all images. `store` converts a level from 0 to 1.
    fn read_all<T: Clone + Default + Send>(
        &self,
        paths: &[PathBuf],
        headers: &[ImageHeader],
        store: fn(f64) -> T,
    ) -> Result<Vec<T>> {
        let width = (self.size[0] * self.size[1]) as usize * self.channels;
        let bytes = paths.len() * width * size_of::<T>();
        files::check_size(bytes as u64)?;
        crate::util::memory::check("reading the images", bytes, "give a smaller <data.resize>")?;
        let mut cells = vec![T::default(); paths.len() * width];
        let rows = cells.par_chunks_mut(width).zip(paths).zip(headers);
        rows.try_for_each(|((row, path), header)| -> Result<()> {
            let image = unwind::in_decoder(|| decode::pixels(path, header, self.size))
                .with_context(|| path.display().to_string())?;
            for (cells, pixel) in row.chunks_mut(self.channels).zip(image.pixels()) {
                let [red, green, blue] = pixel.0.map(|level| f64::from(level) / 65535.0);
                // Rec. 601 luma, as Pillow's convert("L").
                let grey = 0.299 * red + 0.587 * green + 0.114 * blue;
                let levels = if self.channels == 1 { [grey; 3] } else { [red, green, blue] };
                for (cell, level) in cells.iter_mut().zip(levels) {
                    *cell = store(level);
                }
            }
            Ok(())
        })?;
        Ok(cells)
    }
}
