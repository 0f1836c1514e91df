//! Image files, alone or in a folder whose subfolders are labels.

mod decode;

use super::Values;
use super::array::Array;
use super::rows::{Real, check_features};
use super::{Dataset, Note, Passenger, Schema, folders};
use crate::util::panics;
use crate::util::{files, text};
use anyhow::{Context, Result};
use decode::Header;
use image::ImageFormat;
use image::imageops::FilterType;
use rayon::prelude::*;
use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

/// Images with more pixels than this squared are shrunk to half this side, unless told otherwise.
const LARGE_SIDE: u32 = 128;

/// BMP is not among these, since its two letters may as well begin a table.
pub fn is_image(head: &[u8]) -> bool {
    use ImageFormat::{Avif, Gif, Jpeg, Png, Tiff, WebP};
    matches!(image::guess_format(head), Ok(Avif | Gif | Jpeg | Png | Tiff | WebP))
}

/// Takes the size and the channels from `fitted`, where there is a model.
pub fn read(
    root: &Path,
    paths: &[PathBuf],
    resize: Option<[u32; 2]>,
    fitted: Option<&Schema>,
) -> Result<Dataset<'static>> {
    let read_header = |path: &PathBuf| {
        panics::as_error(|| Header::read(path)).with_context(|| path.display().to_string())
    };
    let headers = paths.par_iter().map(read_header).collect::<Result<Vec<_>>>()?;
    let colour = headers.iter().any(|header| header.color.has_color());
    let (size, channels) = match fitted.map(|schema| &schema.shape[..]) {
        Some(&[height, width]) => ([height as u32, width as u32], 1),
        Some(&[height, width, channels @ (1 | 3)]) => ([height as u32, width as u32], channels),
        _ => (resize.unwrap_or_else(|| usual_size(&headers)), if colour { 3 } else { 1 }),
    };
    let mut shape = vec![paths.len(), size[0] as usize, size[1] as usize];
    shape.extend((channels == 3).then_some(3));
    check_features(shape[1].saturating_mul(shape[2]).saturating_mul(channels))?;
    let layout = Layout { size, channels };
    let deep = headers.iter().any(|it| it.color.bytes_per_pixel() > it.color.channel_count());
    let values = if deep {
        Values::F32(layout.gather(paths, &headers, f32::narrow)?.into())
    } else {
        Values::pixels(layout.gather(paths, &headers, |level| (level * 255.0).round() as u8)?)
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
    data.ids.push(Passenger::new("file", names));
    folders::label_by_subfolder(&mut data);
    Ok(data)
}

/// A warning if any image of these `sizes` loses detail on its way to `target`.
fn shrinking_warning(sizes: impl Iterator<Item = [u32; 2]>, target: [u32; 2]) -> Option<String> {
    let [height, width] = target;
    let shrunk: Vec<_> = sizes.filter(|size| size[0] > height || size[1] > width).collect();
    let largest = shrunk.iter().max_by_key(|size| u64::from(size[0]) * u64::from(size[1]))?;
    Some(format!(
        "shrank {} of up to {}x{} to {height}x{width}, so small details and defects may be missed; to keep them, fit with a larger <data.resize>",
        text::counted(shrunk.len(), "image"),
        largest[0],
        largest[1],
    ))
}

impl Dataset<'static> {
    /// Brings an array of grey images to another height and width. Shrinking them for a `fitted`
    /// model gets a warning.
    pub(super) fn resized(
        self,
        [height, width]: [u32; 2],
        fitted: Option<&Schema>,
    ) -> Result<Self> {
        if self.schema.shape.starts_with(&[height as usize, width as usize]) {
            return Ok(self);
        }
        let (&[old_height, old_width], None) = (&self.schema.shape[..], &self.schema.framing)
        else {
            anyhow::bail!("<data.resize> takes image files, or an array of rows x height x width");
        };
        files::check_size(
            (4 * self.rows.count() as u64).saturating_mul(u64::from(height) * u64::from(width)),
        )?;
        self.check_cells(super::Missing::Refuse)?;
        // The filter holds its results within [0, 1].
        let [low, high] =
            super::Statistics::of(&self.rows, &self.rows.all()).extent(0..self.rows.columns());
        let span = (high - low).max(f64::MIN_POSITIVE);
        let resize = |row| {
            let level = |x: u32, y: u32| {
                [((self.rows.cell(row, y as usize * old_width + x as usize) - low) / span) as f32]
                    .into()
            };
            let image = image::ImageBuffer::<image::Luma<f32>, _>::from_fn(
                old_width as u32,
                old_height as u32,
                level,
            );
            image::imageops::resize(&image, width, height, FilterType::Triangle)
                .into_raw()
                .into_iter()
                .map(|it| (low + f64::from(it) * span) as f32)
        };
        let cells: Vec<_> = (0..self.rows.count()).into_par_iter().flat_map_iter(resize).collect();
        let shape = vec![height as usize, width as usize];
        let schema = Schema::of_array(shape, super::Precision::Float32);
        let resized = self.derive(Values::F32(cells.into()), schema)?;
        let mut warnings = self.warnings;
        if fitted.is_some() {
            let old_size = [old_height as u32, old_width as u32];
            let sizes = std::iter::repeat_n(old_size, resized.rows.count());
            warnings.extend(shrinking_warning(sizes, [height, width]));
        }
        Ok(Self { notes: self.notes, warnings, ..resized })
    }
}

fn usual_size(headers: &[Header]) -> [u32; 2] {
    let mut counts = BTreeMap::new();
    headers.iter().for_each(|header| *counts.entry(header.size).or_insert(0) += 1);
    let size = counts.into_iter().max_by_key(|&(_, count)| count).map_or([1, 1], |(size, _)| size);
    let longest = size[0].max(size[1]);
    let large = size[0] * size[1] > LARGE_SIDE * LARGE_SIDE;
    size.map(|side| if large { (side * (LARGE_SIDE / 2)).div_ceil(longest) } else { side })
}

struct Layout {
    size: [u32; 2],
    channels: usize,
}

impl Layout {
    fn gather<T: Clone + Default + Send>(
        &self,
        paths: &[PathBuf],
        headers: &[Header],
        store: fn(f64) -> T,
    ) -> Result<Vec<T>> {
        let width = (self.size[0] * self.size[1]) as usize * self.channels;
        let bytes = paths.len() * width * size_of::<T>();
        files::check_size(bytes as u64)?;
        crate::util::memory::check("reading the images", bytes, "give a smaller <data.resize>")?;
        let mut cells = vec![T::default(); paths.len() * width];
        let rows = cells.par_chunks_mut(width).zip(paths).zip(headers);
        rows.try_for_each(|((row, path), header)| -> Result<()> {
            let image = panics::as_error(|| decode::pixels(path, header, self.size))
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
