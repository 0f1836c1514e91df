//! What a column's name suggests. Names are compared word by word, so `lipid` is no id.

use unicode_normalization::UnicodeNormalization;

/// What is measured again and again.
const SUBJECTS: &str = "subject subj patient participant respondent individual person speaker \
    student user customer client animal device machine series";
/// Other things that get a number to tell them apart.
const RECORDS: &str = "account article booking case claim contract employee invoice item line loan \
    member order part phone policy product record reference row run sample serial ticket transaction";
const KEYS: &str = "id no nr num number key code";
const DATES: &str = "date datum datetime timestamp created when";
const TIMES: &str = "t time stamp elapsed epoch unix utc clock day days hour hours h minute minutes \
    min second seconds sec secs s ms us ns zeit";
const ANSWERS: &str = "anomaly anomalies anomalous outlier outliers fraud fraudulent changepoint";

/// The form in which two spellings of a name or a category are equal.
pub fn fold(text: &str) -> String {
    let words: Vec<_> = text.split_whitespace().collect();
    words.join(" ").nfkc().collect::<String>().to_lowercase()
}
fn is_among(list: &str, word: &str) -> bool {
    list.split_whitespace().any(|listed| listed == word)
}

/// In lower case: `customerId`, `customer_id` and `Customer ID` all give `customer` and `id`.
fn words(name: &str) -> Vec<String> {
    let mut spaced = String::new();
    for letter in name.chars() {
        if letter.is_uppercase() && spaced.ends_with(char::is_lowercase) {
            spaced.push(' ');
        }
        spaced.push(if letter.is_alphanumeric() { letter } else { ' ' });
    }
    fold(&spaced).split_whitespace().map(str::to_owned).collect()
}

/// Whether a name is one of `nouns` and then one of `endings`, with or without a space.
fn is_compound(name: &str, nouns: &str, endings: &str) -> bool {
    let letters = words(name).concat();
    let mut rests = nouns.split_whitespace().filter_map(|noun| letters.strip_prefix(noun));
    rests.any(|rest| is_among(endings, rest))
}

/// `id`, `patient_id`, `Sample ID`, `customerId`, `index`, ...
pub fn is_id(name: &str) -> bool {
    let folded = fold(name);
    words(name).last().is_some_and(|word| word == "id" || word == "uuid")
        || folded.starts_with("id_")
        || ["index", "rownames", "unnamed: 0", "timestamp", "date"].contains(&folded.as_str())
}

/// `SK_ID_CURR`, `zip code`, `orderno`, `Invoice number`: an id if its values all differ.
pub fn is_key(name: &str) -> bool {
    let words = words(name);
    let Some((last, others)) = words.split_last() else { return false };
    // `reynolds_number` is a quantity, so a number must be that of something that gets one.
    let names_a_thing = |word: &String| is_among(SUBJECTS, word) || is_among(RECORDS, word);
    let is_numbered = !last.starts_with("num") || others.last().is_none_or(names_a_thing);
    words.iter().any(|word| word == "id")
        || (is_among(KEYS, last) && is_numbered)
        || is_compound(name, SUBJECTS, KEYS)
        || is_compound(name, RECORDS, KEYS)
}

/// `patient`, `Device no`, `speaker_name`.
pub fn is_subject(name: &str) -> bool {
    is_among(SUBJECTS, &words(name).concat())
        || is_compound(name, SUBJECTS, KEYS)
        || is_compound(name, SUBJECTS, "name")
}

/// `order_date`, `Time (s)`, `day`: a moment, and not a duration such as `response_time`.
pub fn is_moment(name: &str) -> bool {
    let words = words(name);
    let is_time = |word: &String| is_among(TIMES, word);
    words.iter().any(|word| is_among(DATES, word))
        || (!words.is_empty() && words.iter().all(is_time))
}

/// `start_time`, `response_time`: a moment or a duration, which only the values can tell apart.
pub fn mentions_time(name: &str) -> bool {
    let is_time = |word: &String| is_among("time elapsed epoch day clock", word);
    is_moment(name) || words(name).iter().any(is_time)
}

/// `anomaly`, `is_fraud`, `Outlier flag`: what a detector is to find, if it has two values.
pub fn is_answer(name: &str) -> bool {
    let mut words = words(name);
    words.retain(|word| !is_among("is was has label flag class true", word));
    let letters = words.concat();
    is_among(ANSWERS, letters.strip_prefix("is").unwrap_or(&letters))
}
