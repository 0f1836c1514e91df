//! Public data sets that are known by name: from the cache, from the binary, or downloaded.

use super::array::{self, Array, Npz};
use super::rows::Values;
use crate::files::{self, Source};
use anyhow::{Context, Result, ensure};
use sha2::{Digest, Sha256};
use std::env;
use std::io::Cursor;
use std::path::PathBuf;
use std::time::Duration;

pub const NAMES: [&str; 4] = ["mnist", "mnist:train", "mnist:test", "olivetti"];

const MNIST_MIRROR: &str = "https://ossci-datasets.s3.amazonaws.com/mnist";

/// File names, each with the SHA-256 of its uncompressed bytes.
const MNIST_TRAIN: [(&str, &str); 2] = [
    (
        "train-images-idx3-ubyte.gz",
        "ba891046e6505d7aadcbbe25680a0738ad16aec93bde7f9b65e87a2fc25776db",
    ),
    (
        "train-labels-idx1-ubyte.gz",
        "65a50cbbf4e906d70832878ad85ccda5333a97f0f4c3dd2ef09a8a9eef7101c5",
    ),
];
const MNIST_TEST: [&[u8]; 2] = [
    include_bytes!("../../assets/mnist/t10k-images-idx3-ubyte.gz"),
    include_bytes!("../../assets/mnist/t10k-labels-idx1-ubyte.gz"),
];

/// The images and labels of one of [`NAMES`].
pub fn load(name: &str) -> Result<(Array, Vec<String>)> {
    let idx = |bytes: &[u8]| array::read_idx(Source::new(bytes, None)?);
    let [images, labels] = match name {
        "olivetti" => return olivetti(),
        "mnist:test" => MNIST_TEST.map(idx),
        _ => {
            let mirror = env::var("AUTOENC_MNIST_URL").unwrap_or_else(|_| MNIST_MIRROR.into());
            let folder = cache().join("mnist");
            let fetch = |(file, sum)| fetch(folder.join(file), &format!("{mirror}/{file}"), sum);
            [idx(&fetch(MNIST_TRAIN[0])?), idx(&fetch(MNIST_TRAIN[1])?)]
        }
    };
    Ok((images?, labels?.into_labels()?))
}

fn cache() -> PathBuf {
    let folder = |name| env::var_os(name).filter(|value| !value.is_empty()).map(PathBuf::from);
    let user_cache = || folder("XDG_CACHE_HOME").or_else(|| Some(env::home_dir()?.join(".cache")));
    folder("AUTOENC_DATA").unwrap_or_else(|| user_cache().unwrap_or_default().join("autoenc"))
}

/// The uncompressed bytes of the file at `path`, which is downloaded first if it is not there.
fn fetch(path: PathBuf, url: &str, sum: &str) -> Result<Vec<u8>> {
    let checked = |source: Result<Source>| -> Result<Vec<u8>> {
        let bytes = source?.into_bytes()?;
        let found = hex::encode(Sha256::digest(&bytes));
        ensure!(found == sum, "its checksum is {found}, not {sum}");
        Ok(bytes)
    };
    if path.exists() {
        let damaged = || format!("{} is damaged; delete it to download it again", path.display());
        return checked(Source::open(&path)).with_context(damaged);
    }
    tracing::info!("downloading {url}");
    let download = || -> Result<Vec<u8>> {
        let request = ureq::get(url).config().timeout_connect(Some(Duration::from_secs(30)));
        let mut response =
            request.timeout_global(Some(Duration::from_secs(1800))).build().call()?;
        let packed = response.body_mut().with_config().limit(1 << 28).read_to_vec()?;
        let bytes = checked(Source::new(&packed[..], None))?;
        files::replace_with(&path, &packed)?;
        Ok(bytes)
    };
    download().with_context(|| format!("cannot download {url} to {}", path.display()))
}

fn olivetti() -> Result<(Array, Vec<String>)> {
    let path = cache().join("olivetti/olivetti.npz");
    let absent = || {
        format!(
            "{} is not there; docs/data.md shows how to save it from scikit-learn",
            path.display()
        )
    };
    let mut npz =
        Npz(zip::ZipArchive::new(Cursor::new(std::fs::read(&path).with_context(absent)?))?);
    let mut images = array::read_npy(npz.open("images")?)?;
    if let Values::Bytes { bytes, .. } = images.values {
        images.values = Values::pixels(bytes.into_owned());
    }
    let labels = array::read_npy_labels(npz.open("labels")?)?;
    Ok((images, labels))
}

#[cfg(test)]
mod tests {
    use super::*;
    use std::io::{BufRead, BufReader, Write};
    use std::net::TcpListener;

    const LABELS_SUM: &str = "ff7bcfd416de33731a308c3f266cc351222c34898ecbeaf847f06e48f7ec33f2";

    /// Serves `body` once on loopback.
    fn serve(body: &'static [u8]) -> String {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let url = format!("http://{}/labels.gz", listener.local_addr().unwrap());
        std::thread::spawn(move || {
            let (mut stream, _) = listener.accept().unwrap();
            BufReader::new(&stream).lines().find(|line| line.as_ref().unwrap().is_empty());
            write!(stream, "HTTP/1.1 200 OK\r\nContent-Length: {}\r\n\r\n", body.len()).unwrap();
            stream.write_all(body).unwrap();
        });
        url
    }

    #[test]
    fn a_download_is_checked_and_then_comes_from_the_cache() {
        let folder = tempfile::tempdir().unwrap();
        let (path, url) = (folder.path().join("mnist/labels.gz"), serve(MNIST_TEST[1]));
        assert_eq!(fetch(path.clone(), &url, LABELS_SUM).unwrap().len(), 10_008);
        assert_eq!(fetch(path, &url, LABELS_SUM).unwrap().len(), 10_008);
    }

    #[test]
    fn a_wrong_download_is_not_kept() {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("labels.gz");
        let error = fetch(path.clone(), &serve(b"<html>"), LABELS_SUM).unwrap_err();
        assert!(format!("{error:#}").contains("checksum"));
        assert!(!path.exists());
    }
}
