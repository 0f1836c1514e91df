//! Resizes an array of grey images, and warns of lost detail.

use crate::data::{Dataset, Missing, Precision, Schema, Statistics, Values};
use crate::util::{files, text};
use anyhow::Result;
use image::imageops::FilterType;
use rayon::prelude::*;

/// A warning if any image of these `sizes` loses detail on its way to `target`.
pub fn shrinking_warning(
    sizes: impl Iterator<Item = [u32; 2]>,
    target: [u32; 2],
) -> Option<String> {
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
    pub(in crate::data) fn resized(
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
        self.check_cells(Missing::Refuse)?;
        // The filter holds its results within [0, 1].
        let [low, high] =
            Statistics::of(&self.rows, &self.rows.all()).extent(0..self.rows.columns());
        let span = (high - low).max(f64::MIN_POSITIVE);
        let resize = |row| {
            let level = |x: u32, y: u32| {
                let cell = self.rows.cell(row, y as usize * old_width + x as usize);
                [((cell - low) / span) as f32].into()
            };
            let image = image::ImageBuffer::<image::Luma<f32>, _>::from_fn(
                old_width as u32,
                old_height as u32,
                level,
            );
            image::imageops::resize(&image, width, height, FilterType::Triangle)
                .into_raw()
                .into_iter()
                .map(|level| (low + f64::from(level) * span) as f32)
        };
        let cells: Vec<_> = (0..self.rows.count()).into_par_iter().flat_map_iter(resize).collect();
        let shape = vec![height as usize, width as usize];
        let schema = Schema::of_array(shape, Precision::Float32);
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
