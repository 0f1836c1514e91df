//! Images: recognising them, reading them from files, and resizing an array of them.

#[cfg(feature = "images")]
mod decode;
#[cfg(feature = "images")]
mod files;
mod resize;

#[cfg(feature = "images")]
pub use files::read;

use image::ImageFormat;

/// BMP is not among these, since its two letters may as well begin a table.
pub fn is_image(head: &[u8]) -> bool {
    use ImageFormat::{Avif, Gif, Jpeg, Png, Tiff, WebP};
    matches!(image::guess_format(head), Ok(Avif | Gif | Jpeg | Png | Tiff | WebP))
}

#[cfg(not(feature = "images"))]
pub fn read(
    _root: &std::path::Path,
    _paths: &[std::path::PathBuf],
    _resize: Option<[u32; 2]>,
    _fitted: Option<&super::Schema>,
) -> anyhow::Result<super::Dataset<'static>> {
    Err(super::missing_feature("reading image files", "images"))
}
