//! One image file's header and pixels.

use anyhow::{Context, Result, ensure};
use image::codecs::bmp::BmpDecoder;
use image::codecs::webp::WebPDecoder;
use image::imageops::FilterType;
use image::metadata::Orientation;
use image::{
    ColorType, DynamicImage, GrayImage, ImageBuffer, ImageDecoder, ImageError, ImageFormat,
    ImageReader, Rgb, RgbImage,
};
use std::fs::File;
use std::io::BufReader;
use std::path::Path;
use zune_jpeg::JpegDecoder;
use zune_jpeg::zune_core::bytestream::ZCursor;
use zune_jpeg::zune_core::colorspace::ColorSpace;
use zune_jpeg::zune_core::options::DecoderOptions;

const MAX_PIXELS: u64 = 1 << 27;

/// What an image file says of itself before its pixels are decoded.
pub struct ImageHeader {
    /// Height and width as the image is meant to be seen.
    pub size: [u32; 2],
    pub color: ColorType,
    /// Whether the file is a stack of pages or an animation.
    pub has_more_frames: bool,
    format: ImageFormat,
    orientation: Orientation,
}

impl ImageHeader {
    pub fn read(path: &Path) -> Result<Self> {
        use Orientation::{Rotate90, Rotate90FlipH, Rotate270, Rotate270FlipH};
        let reader = ImageReader::open(path)?.with_guessed_format()?;
        let format = reader.format().context("not an image")?;
        let mut decoder = reader.into_decoder().map_err(explain)?;
        let (width, height) = decoder.dimensions();
        let pixels = u64::from(width) * u64::from(height);
        ensure!(pixels > 0, "the image has no pixels");
        ensure!(pixels <= MAX_PIXELS, "{height}x{width} is over the limit of 134 megapixels");
        let orientation = decoder.orientation()?;
        let is_sideways =
            matches!(orientation, Rotate90 | Rotate270 | Rotate90FlipH | Rotate270FlipH);
        let open = || File::open(path).map(BufReader::new);
        let has_more_frames = match format {
            ImageFormat::Tiff => tiff::decoder::Decoder::new(open()?)?.more_images(),
            ImageFormat::WebP => WebPDecoder::new(open()?)?.has_animation(),
            _ => false,
        };
        // BMP has no grey type, so grey images come with a palette of greys.
        let is_grey = |[red, green, blue]: &[u8; 3]| red == green && green == blue;
        let has_grey_palette = format == ImageFormat::Bmp
            && BmpDecoder::new(open()?)?
                .get_palette()
                .is_some_and(|palette| palette.iter().all(is_grey));
        Ok(Self {
            size: if is_sideways { [width, height] } else { [height, width] },
            color: if has_grey_palette { ColorType::L8 } else { decoder.color_type() },
            has_more_frames,
            format,
            orientation,
        })
    }
}

/// The image upright, on a white ground, and at `size`.
pub fn pixels(
    path: &Path,
    header: &ImageHeader,
    size: [u32; 2],
) -> Result<ImageBuffer<Rgb<u16>, Vec<u16>>> {
    let mut image = if header.format == ImageFormat::Jpeg {
        decode_jpeg(&std::fs::read(path)?, header.color).context("a truncated or damaged JPEG")?
    } else {
        let reader = ImageReader::with_format(BufReader::new(File::open(path)?), header.format);
        DynamicImage::from_decoder(reader.into_decoder()?).map_err(explain)?
    };
    let floats = match &image {
        DynamicImage::ImageRgb32F(floats) => &floats.as_raw()[..],
        DynamicImage::ImageRgba32F(floats) => &floats.as_raw()[..],
        _ => &[],
    };
    ensure!(
        floats.iter().all(|level| (0.0..=1.0).contains(level)),
        "it has levels outside 0 to 1; save such images as an .npy array"
    );
    image.apply_orientation(header.orientation);
    // This comes before resizing, which would blend in the colour of transparent pixels.
    lay_on_white(&mut image);
    let [height, width] = size;
    if [image.height(), image.width()] != size {
        image = image.resize_exact(width, height, FilterType::Triangle);
    }
    Ok(image.into_rgb16())
}

fn explain(error: ImageError) -> anyhow::Error {
    let cause = match error {
        ImageError::Unsupported(_) => {
            "this kind of image is not read; convert it to PNG, or save the images as an .npy array"
        }
        _ => "truncated or damaged",
    };
    anyhow::Error::new(error).context(cause)
}

/// The `image` crate has no strict mode, and paints grey whatever a JPEG lacks.
fn decode_jpeg(bytes: &[u8], color: ColorType) -> Result<DynamicImage> {
    let options = DecoderOptions::default()
        .set_max_width(usize::MAX)
        .set_max_height(usize::MAX)
        .jpeg_set_out_colorspace(if color.has_color() {
            ColorSpace::RGB
        } else {
            ColorSpace::Luma
        });
    // Cameras leave stray bytes between the headers, which harm no pixel.
    let lenient = options.set_strict_mode(false);
    let mut decoder = JpegDecoder::new_with_options(ZCursor::new(bytes), lenient);
    decoder.decode_headers()?;
    decoder.set_options(decoder.options().set_strict_mode(true));
    let levels = decoder.decode()?;
    let info = decoder.info().context("it has no size")?;
    let image = if color.has_color() {
        RgbImage::from_raw(info.width.into(), info.height.into(), levels).map(DynamicImage::from)
    } else {
        GrayImage::from_raw(info.width.into(), info.height.into(), levels).map(DynamicImage::from)
    };
    image.context("its pixels do not fill its size")
}

/// Blends each pixel's colour with white, as far as it is transparent.
fn lay_on_white(image: &mut DynamicImage) {
    let byte = |level: u8, alpha: u8| on_white(level.into(), alpha.into(), u8::MAX.into()) as u8;
    let word =
        |level: u16, alpha: u16| on_white(level.into(), alpha.into(), u16::MAX.into()) as u16;
    let float = |level: f32, alpha: f32| level * alpha + (1.0 - alpha);
    match image {
        DynamicImage::ImageLumaA8(levels) => blend::<2, _>(levels, byte),
        DynamicImage::ImageRgba8(levels) => blend::<4, _>(levels, byte),
        DynamicImage::ImageLumaA16(levels) => blend::<2, _>(levels, word),
        DynamicImage::ImageRgba16(levels) => blend::<4, _>(levels, word),
        DynamicImage::ImageRgba32F(levels) => blend::<4, _>(levels, float),
        _ => {}
    }
}

/// The level that shows, rounded to the nearest. An `alpha` equal to `white` is opaque.
fn on_white(level: u32, alpha: u32, white: u32) -> u32 {
    white - ((white - level) * alpha + white / 2) / white
}

/// The last of each pixel's channels is its alpha.
fn blend<const CHANNELS: usize, T: Copy>(levels: &mut [T], mix: impl Fn(T, T) -> T) {
    let (pixels, _) = levels.as_chunks_mut::<CHANNELS>();
    for pixel in pixels {
        let alpha = pixel[CHANNELS - 1];
        // The alpha is mixed too, and never read again. Treating all channels alike is twice as
        // fast.
        *pixel = pixel.map(|level| mix(level, alpha));
    }
}
