//! Public data sets that are known by name: from the cache, from the binary, or downloaded.

use super::array::{self, Array, Npz};
use super::download::download;
use super::speech::{self, wav};
use super::{DataSettings, Dataset, MetadataColumn, Schema, Values};
use crate::util::files::{self, Source};
use crate::util::text;
use anyhow::{Context, Result, ensure};
use sha2::{Digest, Sha256};
use std::env;
use std::io::{Cursor, Read};
use std::path::PathBuf;

pub const NAMES: [&str; 9] = [
    "mnist",
    "mnist:train",
    "mnist:test",
    "olivetti",
    "olivetti:train",
    "olivetti:test",
    "fsdd",
    "fsdd:train",
    "fsdd:test",
];

const MNIST_MIRROR: &str = "https://ossci-datasets.s3.amazonaws.com/mnist";

const FSDD_ARCHIVE: &str =
    "https://github.com/Jakobovski/free-spoken-digit-dataset/archive/refs/heads/master.tar.gz";
const FSDD_RECORDINGS: usize = 3000;
/// The first takes of each digit and speaker are the test set.
const FSDD_TEST_TAKES: u32 = 5;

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

/// One of [`NAMES`], with its labels.
pub fn load(
    name: &str,
    settings: &DataSettings,
    fitted: Option<&Schema>,
) -> Result<Dataset<'static>> {
    let (images, labels) = match name.split_once(':').unwrap_or((name, "")) {
        ("fsdd", part) => return spoken_digits(part == "test", settings, fitted),
        ("olivetti", _) => olivetti()?,
        (_, part) => mnist(part == "test")?,
    };
    let mut data = Dataset::from_array(images)?;
    data.set_labels(MetadataColumn::new("label", labels))?;
    match name.strip_prefix("olivetti:") {
        // Each person has ten faces in a row, of which the last two are for testing.
        Some(part) => data.select(&Vec::from_iter(
            (0..data.rows.count()).filter(|row| (row % 10 >= 8) == (part == "test")),
        )),
        None => Ok(data),
    }
}

fn mnist(test: bool) -> Result<(Array, Vec<String>)> {
    let idx = |bytes: &[u8]| array::read_idx(Source::new(bytes, None)?);
    let mirror = env::var("AUTOENC_MNIST_URL").unwrap_or_else(|_| MNIST_MIRROR.into());
    let cached = |(file, sum)| {
        idx(&fetch(cache().join("mnist").join(file), &format!("{mirror}/{file}"), |source| {
            checked(source, sum)
        })?)
    };
    let part = |file: usize| if test { idx(MNIST_TEST[file]) } else { cached(MNIST_TRAIN[file]) };
    Ok((part(0)?, part(1)?.into_labels()?))
}

/// Each frame's label is its recording's digit.
fn spoken_digits(
    test: bool,
    settings: &DataSettings,
    fitted: Option<&Schema>,
) -> Result<Dataset<'static>> {
    let url = env::var("AUTOENC_FSDD_URL").unwrap_or_else(|_| FSDD_ARCHIVE.into());
    let mut recordings = fetch(cache().join("fsdd/recordings.tar.gz"), &url, recordings)?;
    // DIGIT_SPEAKER_TAKE
    let take = |name: &str| name.rsplit('_').next()?.parse::<u32>().ok();
    recordings.retain(|(name, _)| take(name).is_some_and(|take| take < FSDD_TEST_TAKES) == test);
    recordings.sort_by_cached_key(|(name, _)| text::natural(name));
    let (names, files): (Vec<_>, Vec<_>) = recordings.into_iter().unzip();
    let (utterances, rate) = wav::read(&names, |index| Ok(&files[index][..]))?;
    let mut data = speech::assemble(utterances, Some(rate), settings, fitted)?;
    let digits = data.ids[0].cells.iter().filter_map(|name| name.split('_').next());
    data.labels = Some(MetadataColumn::new("label", digits));
    Ok(data)
}

/// The stem and the bytes of each WAV file in a tar archive's folder `recordings`.
fn recordings(source: Source) -> Result<Vec<(String, Vec<u8>)>> {
    let mut found = Vec::new();
    for entry in tar::Archive::new(source).entries()? {
        let mut entry = entry?;
        let path = entry.path()?.into_owned();
        if files::extension(&path) == "wav"
            && path.parent().is_some_and(|folder| folder.ends_with("recordings"))
        {
            let mut bytes = Vec::new();
            entry.read_to_end(&mut bytes)?;
            found.push((path.file_stem().unwrap_or_default().to_string_lossy().into(), bytes));
        }
    }
    ensure!(
        found.len() == FSDD_RECORDINGS,
        "it has {} recordings, not {FSDD_RECORDINGS}",
        found.len()
    );
    Ok(found)
}

fn cache() -> PathBuf {
    let folder = |name| env::var_os(name).filter(|value| !value.is_empty()).map(PathBuf::from);
    let user_cache = || folder("XDG_CACHE_HOME").or_else(|| Some(env::home_dir()?.join(".cache")));
    folder("AUTOENC_DATA").unwrap_or_else(|| user_cache().unwrap_or_default().join("autoenc"))
}

/// The uncompressed bytes, if their SHA-256 is `sum`.
fn checked(source: Source, sum: &str) -> Result<Vec<u8>> {
    let bytes = source.into_bytes()?.into_owned();
    let found = hex::encode(Sha256::digest(&bytes));
    ensure!(found == sum, "its checksum is {found}, not {sum}");
    Ok(bytes)
}

/// What `read` makes of the file at `path`. If that is not there it is downloaded, and kept if it
/// reads.
fn fetch<T>(path: PathBuf, url: &str, read: impl Fn(Source) -> Result<T>) -> Result<T> {
    if path.exists() {
        let damaged = || format!("{} is damaged; delete it to download it again", path.display());
        return Source::open(&path).and_then(read).with_context(damaged);
    }
    tracing::info!("downloading {url}");
    let attempt = || -> Result<T> {
        let packed = download(url)?;
        let contents = read(Source::new(&packed[..], None)?)?;
        files::replace_with(&path, &packed)?;
        Ok(contents)
    };
    attempt().with_context(|| format!("cannot download {url} to {}", path.display()))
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

#[cfg(all(test, feature = "download"))]
mod tests {
    use super::*;
    use std::io::{BufRead, BufReader, Write};
    use std::net::TcpListener;

    const LABELS_SUM: &str = "ff7bcfd416de33731a308c3f266cc351222c34898ecbeaf847f06e48f7ec33f2";

    fn labels(source: Source) -> Result<Vec<u8>> {
        checked(source, LABELS_SUM)
    }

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
        let path = folder.path().join("mnist/labels.gz");
        let url = serve(MNIST_TEST[1]);
        assert_eq!(fetch(path.clone(), &url, labels).unwrap().len(), 10_008);
        assert_eq!(fetch(path, &url, labels).unwrap().len(), 10_008);
    }

    #[test]
    fn a_wrong_download_is_not_kept() {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("labels.gz");
        let error = fetch(path.clone(), &serve(b"<html>"), labels).unwrap_err();
        assert!(format!("{error:#}").contains("checksum"));
        assert!(!path.exists());
    }
}
