//! What the names of PyTorch modules say of them.

use crate::util::text::{natural, quoted};

/// Words that order modules as numbers do.
const ORDINALS: [(&str, u32); 7] = [
    ("first", 1),
    ("second", 2),
    ("third", 3),
    ("mid", 500),
    ("middle", 500),
    ("last", 1000),
    ("final", 1000),
];

/// The half of an autoencoder that a module is named for.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Side {
    Encoder,
    Unnamed,
    Decoder,
}

pub fn side_of(path: &str) -> Side {
    let words = words(&path.to_lowercase().replace("autoenc", ""));
    let has = |start| words.iter().any(|word| word.starts_with(start));
    match (has("enc"), has("dec")) {
        (true, false) => Side::Encoder,
        (false, true) => Side::Decoder,
        _ => Side::Unnamed,
    }
}

/// In lower case. `ResBlock` and `res_block2` both have `res` and `block`.
fn words(name: &str) -> Vec<String> {
    let mut spaced = String::new();
    let mut previous = ' ';
    for letter in name.chars() {
        if previous.is_lowercase() && letter.is_uppercase() {
            spaced.push(' ');
        }
        spaced.push(if letter.is_alphabetic() { letter } else { ' ' });
        previous = letter;
    }
    spaced.split_whitespace().map(str::to_lowercase).collect()
}

/// Whether any of `wanted` is a word of `name`.
pub fn contains_word(name: &str, wanted: &[&str]) -> bool {
    words(name).iter().any(|word| wanted.contains(&word.as_str()))
}

/// Whether `a` is named for the encoder and `b` for the decoder.
pub fn side_precedes(a: &str, b: &str) -> bool {
    side_of(a) == Side::Encoder && side_of(b) == Side::Decoder
}

/// Whether both are of one series and `a` comes earlier, as with `fc2` and `fc10`, or `enc_first`
/// and `enc_last`. `reduce.0` and `expand.2` are of two series, and so have no order.
pub fn number_precedes(a: &str, b: &str) -> bool {
    let first_difference = numbered(a).into_iter().zip(numbered(b)).find(|(a, b)| a != b);
    first_difference.is_some_and(|((a_text, a_number), (b_text, b_number))| {
        a_text.is_empty() && b_text.is_empty() && a_number < b_number
    })
}

/// The runs of text and the numbers in a path. A number has an empty text.
fn numbered(path: &str) -> Vec<(String, u64)> {
    let in_digits = |part: &str| match ORDINALS.iter().find(|(word, _)| *word == part) {
        Some((_, number)) => number.to_string(),
        None => part.to_owned(),
    };
    natural(&path.split(['.', '_']).map(in_digits).collect::<Vec<_>>().join("."))
}

pub fn join(parent: &str, name: &str) -> String {
    if parent.is_empty() || name.is_empty() {
        return format!("{parent}{name}");
    }
    format!("{parent}.{name}")
}

pub fn last_part(path: &str) -> &str {
    path.rsplit('.').next().unwrap_or(path)
}

/// The root module has the empty path.
pub fn parent(path: &str) -> &str {
    path.rsplit_once('.').map_or("", |(parent, _)| parent)
}

/// A module's place in an `nn.Sequential` or an `nn.ModuleList`.
pub fn index(path: &str) -> Option<usize> {
    last_part(path).parse::<u32>().ok().map(|index| index as usize)
}

/// The rest of `path`, if it is `ancestor` or lies under it.
pub fn relative<'a>(path: &'a str, ancestor: &str) -> Option<&'a str> {
    let rest = path.strip_prefix(ancestor)?;
    if ancestor.is_empty() || rest.is_empty() { Some(rest) } else { rest.strip_prefix('.') }
}

/// A module's path, for a message.
pub fn describe_path(path: &str) -> String {
    if path.is_empty() { "the model".into() } else { quoted(path) }
}
