//! Names a setting in a message, in the words of whoever will read it.
//!
//! The library does not know whether the command or Python has called it. So an error or a warning
//! holds a settings key in angle brackets, alone or with a value, and each front end rewords it:
//!
//! | In the library | On the command line | In Python |
//! | --- | --- | --- |
//! | `<model.dim>` | `--dim` | `n_components` |
//! | `<data.scale=minmax>` | `--scale minmax` | `settings={"data.scale": "minmax"}` |
//! | `<train.epochs=0>` | `--set train.epochs=0` | `settings={"train.epochs": 0}` |

/// Where a message is shown.
#[derive(Clone, Copy, PartialEq)]
pub enum FrontEnd {
    /// The command line, which has flags.
    Command,
    /// The Python package, which has parameters.
    Python,
}

/// The sections whose keys a message may name.
const SECTIONS: [&str; 6] = ["data.", "model.", "objective.", "train.", "verdict.", "words."];

/// The keys that have a flag, which is named after the part behind the dot.
const KEYS_WITH_FLAGS: [&str; 18] = [
    "data.categorical",
    "data.decimal",
    "data.drop",
    "data.group",
    "data.header",
    "data.id",
    "data.keep",
    "data.label",
    "data.missing",
    "data.na",
    "data.ordered",
    "data.resize",
    "data.scale",
    "data.separator",
    "data.sheet",
    "data.window",
    "model.dim",
    "train.device",
];

/// The keys whose value is a list, and whose flag is repeated instead.
const LIST_KEYS: [&str; 3] = ["data.categorical", "data.drop", "data.keep"];

/// The arguments that are in no section, each with what Python calls it. Where Python has no such
/// parameter, that is a description.
const ARGUMENTS: [(&str, &str); 11] = [
    ("config", "config"),
    ("force", "force=True"),
    ("from", "warm_start"),
    ("labels", "y"),
    ("list", "the command `autoenc run`"),
    ("method", "method"),
    ("near", "the command `autoenc sample`"),
    ("out", "folder"),
    ("resume", "it to the command `autoenc fit`"),
    ("set", "assignments"),
    ("test", "test data to the command `autoenc fit`"),
];

impl FrontEnd {
    /// `message`, with each `<key>` and `<key=value>` as this front end takes it. Text in double
    /// quotes is the user's own, and stays as it is.
    pub fn word(self, message: &str) -> String {
        let mut worded = String::new();
        let mut rest = message;
        while let Some(start) = find_unquoted(rest, '<') {
            worded.push_str(&rest[..start]);
            rest = &rest[start + 1..];
            let mention =
                find_unquoted(rest, '>').and_then(|end| Some((self.mention(&rest[..end])?, end)));
            match mention {
                Some((text, end)) => {
                    worded.push_str(&text);
                    rest = &rest[end + 1..];
                }
                None => worded.push('<'),
            }
        }
        worded + rest
    }

    /// An error and its causes, on one line.
    pub fn word_error(self, error: &anyhow::Error) -> String {
        self.word(&format!("{error:#}"))
    }

    /// Words `key` or `key=value`. Gives `None` for any other text.
    fn mention(self, text: &str) -> Option<String> {
        let (key, value) = match text.split_once('=') {
            Some((key, value)) => (key, Some(value)),
            None => (text, None),
        };
        let argument = ARGUMENTS.iter().find(|(name, _)| *name == key);
        if argument.is_none() && !SECTIONS.iter().any(|section| key.starts_with(section)) {
            return None;
        }
        Some(match (self, argument) {
            (Self::Command, Some(_)) => flag(key, value),
            (Self::Command, None) => command_setting(key, value),
            (Self::Python, Some((_, parameter))) => python_argument(key, parameter, value),
            (Self::Python, None) => python_setting(key, value),
        })
    }
}

/// A quotation mark within a word, as in a file named `5".csv`, begins no quotation.
fn find_unquoted(text: &str, wanted: char) -> Option<usize> {
    let mut is_quoted = false;
    let mut characters = text.char_indices();
    while let Some((position, character)) = characters.next() {
        match character {
            '"' if is_quoted => is_quoted = false,
            '"' => is_quoted = position == 0 || text[..position].ends_with([' ', '=', '(', '[']),
            '\\' if is_quoted => _ = characters.next(),
            _ if character == wanted && !is_quoted => return Some(position),
            _ => {}
        }
    }
    None
}

fn flag(name: &str, value: Option<&str>) -> String {
    match value {
        Some(value) => format!("--{name} {value}"),
        None => format!("--{name}"),
    }
}

fn command_setting(key: &str, value: Option<&str>) -> String {
    match (key.split_once('.'), value) {
        (Some((_, name)), _) if KEYS_WITH_FLAGS.contains(&key) => flag(name, value),
        (_, Some(value)) => format!("--set {key}={value}"),
        (_, None) => key.to_owned(),
    }
}

fn python_argument(key: &str, parameter: &str, value: Option<&str>) -> String {
    match (key, value) {
        ("config" | "method", Some(value)) => format!("{parameter}={}", python_value(value)),
        _ => parameter.to_owned(),
    }
}

fn python_setting(key: &str, value: Option<&str>) -> String {
    match (key, value.map(python_value)) {
        ("model.dim", None) => "n_components".into(),
        ("model.dim", Some(value)) => format!("n_components={value}"),
        (_, None) => format!("settings[{key:?}]"),
        (_, Some(value)) if LIST_KEYS.contains(&key) => format!("settings={{{key:?}: [{value}]}}"),
        (_, Some(value)) => format!("settings={{{key:?}: {value}}}"),
    }
}

/// Quotes a keyword. A number, quoted text and a placeholder such as `COLUMN` stay as they are.
fn python_value(value: &str) -> String {
    match value {
        "true" => "True".into(),
        "false" => "False".into(),
        _ if value.starts_with(|first: char| first.is_ascii_lowercase()) => format!("{value:?}"),
        _ => value.to_owned(),
    }
}

#[cfg(test)]
mod tests {
    use super::FrontEnd;

    #[test]
    fn each_front_end_has_its_own_words() {
        for (message, command, python) in [
            ("omit <model.dim>", "omit --dim", "omit n_components"),
            ("<data.header=true>", "--header true", r#"settings={"data.header": True}"#),
            ("<train.epochs=0>", "--set train.epochs=0", r#"settings={"train.epochs": 0}"#),
            (r#"<data.drop="a>b">"#, r#"--drop "a>b""#, r#"settings={"data.drop": ["a>b"]}"#),
            ("<config=lstm>, <force>", "--config lstm, --force", r#"config="lstm", force=True"#),
        ] {
            assert_eq!(FrontEnd::Command.word(message), command);
            assert_eq!(FrontEnd::Python.word(message), python);
        }
    }

    #[test]
    fn a_users_text_is_left_alone() {
        let message = r#"5".csv: 1 < 2, <unk> and the column "a\"<out>" are not <out>"#;
        assert_eq!(FrontEnd::Command.word(message), message.replace("not <out>", "not --out"));
    }
}
