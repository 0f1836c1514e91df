//! Rows and weights as images.

use crate::data::{Dataset, Schema};
use crate::nn::{Filter, Layer, Layout, Network};
use anyhow::Result;
use base64::prelude::{BASE64_STANDARD, Engine};
use image::codecs::png::{CompressionType, FilterType, PngEncoder};
use image::{DynamicImage, Rgb, RgbImage, imageops};
use rayon::prelude::*;
use serde::Serialize;

/// The most pixels in all the thumbnails of a scatter plot.
const SHEET_PIXELS: usize = 12_000_000;
/// The most units whose weights are drawn.
const MAX_UNITS: usize = 48;
/// The pixels between two tiles.
const GAP: u32 = 4;

/// How to draw a row as an image.
#[derive(Clone, Copy)]
pub struct ImageLayout {
    /// Channels, height and width.
    shape: [usize; 3],
    channels_last: bool,
    /// The values of black and of white.
    range: [f64; 2],
}

/// One sheet of thumbnails, in rows of `across`. The size is that of one thumbnail.
#[derive(Serialize)]
pub struct ThumbnailSheet {
    source: String,
    width: u32,
    height: u32,
    across: usize,
}

pub fn png(image: &DynamicImage) -> Result<Vec<u8>> {
    let mut bytes = Vec::new();
    image.write_with_encoder(PngEncoder::new_with_quality(
        &mut bytes,
        CompressionType::Level(2),
        FilterType::NoFilter,
    ))?;
    Ok(bytes)
}

pub fn data_url(image: impl Into<DynamicImage>) -> Result<String> {
    Ok(format!("data:image/png;base64,{}", BASE64_STANDARD.encode(png(&image.into())?)))
}

/// `tiles` in rows of `across` on white, enlarged so that each is at least about 84 pixels high.
pub fn mosaic(tiles: &[RgbImage], across: usize) -> RgbImage {
    let zoom = (84 / tiles[0].width().max(tiles[0].height())).max(1);
    let width = tiles[0].width() * zoom;
    let height = tiles[0].height() * zoom;
    let total_width = across as u32 * (width + GAP) - GAP;
    let total_height = tiles.len().div_ceil(across) as u32 * (height + GAP) - GAP;
    let mut whole = RgbImage::from_pixel(total_width, total_height, Rgb([255; 3]));
    for (index, tile) in tiles.iter().enumerate() {
        let enlarged = imageops::resize(tile, width, height, imageops::FilterType::Nearest);
        let left = (index % across) as u32 * (width + GAP);
        let top = (index / across) as u32 * (height + GAP);
        imageops::replace(&mut whole, &enlarged, left.into(), top.into());
    }
    whole
}

impl ImageLayout {
    /// `layout` is the network's, if there is one. A flat row counts only in MNIST's size.
    pub fn of(schema: &Schema, layout: Layout, range: [f64; 2]) -> Option<Self> {
        let is_shaped = schema.framing.is_none()
            && schema.columns.is_empty()
            && (schema.shape.len() > 1 || schema.width() == 784);
        let layout =
            if layout == Layout::Flat && is_shaped { layout.or_image(schema)? } else { layout };
        match layout {
            Layout::Image { shape, channels_last }
                if shape[1].min(shape[2]) >= 4 && !schema.has_categories() =>
            {
                Some(Self { shape, channels_last, range })
            }
            _ => None,
        }
    }

    /// `colour` gets each pixel's three values, which for grey are the same.
    fn paint(
        &self,
        cell: impl Fn(usize) -> f64,
        colour: impl Fn([f64; 3]) -> [f64; 3],
    ) -> RgbImage {
        let [channels, height, width] = self.shape;
        RgbImage::from_fn(width as u32, height as u32, |x, y| {
            let pixel = y as usize * width + x as usize;
            let value = |channel: usize| {
                cell(if self.channels_last {
                    pixel * channels + channel
                } else {
                    channel * height * width + pixel
                })
            };
            let values = if channels >= 3 { [0, 1, 2].map(value) } else { [value(0); 3] };
            Rgb(colour(values).map(|level| (255.0 * level + 0.5) as u8))
        })
    }

    pub fn row(&self, data: &Dataset, row: usize) -> RgbImage {
        let [low, high] = self.range;
        let gain = (high - low).recip();
        self.paint(|at| data.rows.cell(row, at), |values| values.map(|value| (value - low) * gain))
    }

    /// The thumbnails are small enough for a page to hold all of `rows`. They have sixteen levels,
    /// which compress well.
    pub fn thumbnails(&self, data: &Dataset, rows: &[usize]) -> Result<ThumbnailSheet> {
        let [channels, height, width] = self.shape;
        let room = (SHEET_PIXELS / channels.min(3) / rows.len()).min(64 * 64);
        let shrink =
            (1..).find(|by| height.div_ceil(*by) * width.div_ceil(*by) <= room).unwrap_or(1);
        let across = rows.len().isqrt();
        let height = height.div_ceil(shrink) as u32;
        let width = width.div_ceil(shrink) as u32;
        let strip = |rows: &[usize]| {
            let mut strip = RgbImage::new(across as u32 * width, height);
            for (at, &row) in rows.iter().enumerate() {
                let thumbnail = imageops::thumbnail(&self.row(data, row), width, height);
                imageops::replace(&mut strip, &thumbnail, i64::from(width) * at as i64, 0);
            }
            strip
                .into_raw()
                .into_iter()
                .step_by(if channels >= 3 { 1 } else { 3 })
                .map(|level| level / 16 * 17)
        };
        let levels: Vec<_> = rows.par_chunks(across).flat_map_iter(strip).collect();
        let sheet_width = across as u32 * width;
        let sheet_height = rows.len().div_ceil(across) as u32 * height;
        let image = match channels {
            3.. => RgbImage::from_raw(sheet_width, sheet_height, levels).map(DynamicImage::from),
            _ => image::GrayImage::from_raw(sheet_width, sheet_height, levels)
                .map(DynamicImage::from),
        };
        Ok(ThumbnailSheet {
            source: data_url(image.expect("the strips fill the sheet"))?,
            width,
            height,
            across,
        })
    }

    /// The first layer's first units, each on its own scale: red above zero and blue below, or in colour.
    pub fn weights(&self, network: &Network) -> Option<RgbImage> {
        let layout = match *network.plan().encoder.first()? {
            Layer::Conv {
                link,
                filter: Filter { kernel: [height, width], groups: 1, is_1d: false, .. },
            } => Self { shape: [link.inputs, height, width], channels_last: false, ..*self },
            Layer::Linear(link) if link.inputs == network.plan().inputs => *self,
            _ => return None,
        };
        let all = &network.weights()[0];
        let unit = |at: usize| {
            let weights = Vec::from_iter(
                all.index_axis(ndarray::Axis(0), at).iter().map(|&it| f64::from(it)),
            );
            let largest = weights.iter().fold(f64::MIN_POSITIVE, |most, it| most.max(it.abs()));
            layout.paint(
                |at| weights[at] / largest,
                |values| match values[0] {
                    _ if layout.shape[0] >= 3 => values.map(|value| 0.5 + value / 2.0),
                    value if value > 0.0 => [0.25, 0.9, 0.85].map(|fall| 0.97 - fall * value),
                    value => [0.88, 0.62, 0.25].map(|fall| 0.97 + fall * value),
                },
            )
        };
        Some(mosaic(&(0..all.shape()[0].min(MAX_UNITS)).map(unit).collect::<Vec<_>>(), 12))
    }
}
