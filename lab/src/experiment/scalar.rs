//! Single values of the file. Each is read as text, so that every error can name its line and its fix.

use std::fmt::Display;
use std::ops::RangeInclusive;
use std::str::FromStr;

use serde_saphyr::Spanned;

use super::file::Problem;

pub(super) type Scalar = Spanned<String>;

/// Advice for a word that is none of `known`.
pub(super) fn nearest(word: &str, known: &[&str]) -> String {
    let word: String = word.to_lowercase().chars().take(64).collect();
    let best = known.iter().map(|candidate| (strsim::damerau_levenshtein(&word, candidate), candidate)).min();
    match best.filter(|(distance, _)| *distance <= 2) {
        Some((_, best)) => format!("did you mean `{best}`?"),
        None => format!("use one of {}", known.join(", ")),
    }
}

/// Reads a value that may be absent.
pub(super) fn optional<T>(
    scalar: &Option<Scalar>,
    read: impl FnOnce(&Scalar) -> Result<T, Problem>,
) -> Result<Option<T>, Problem> {
    scalar.as_ref().map(read).transpose()
}

pub(super) fn keyword<T: Copy>(scalar: &Scalar, what: &str, words: &[(&str, T)]) -> Result<T, Problem> {
    let word = scalar.value.trim().to_lowercase().replace(['_', ' '], "-");
    words.iter().find(|(known, _)| *known == word).map(|(_, value)| *value).ok_or_else(|| {
        let known: Vec<_> = words.iter().map(|(known, _)| *known).collect();
        Problem::at(scalar, format!("there is no {what} {:?}: {}", scalar.value, nearest(&word, &known)))
    })
}

pub(super) fn flag(scalar: &Scalar) -> Result<bool, Problem> {
    let words = [("true", true), ("false", false), ("yes", true), ("no", false), ("on", true), ("off", false)];
    keyword(scalar, "setting", &words)
}

fn within<T: PartialOrd + Display>(
    scalar: &Scalar,
    key: &str,
    value: T,
    range: RangeInclusive<T>,
) -> Result<T, Problem> {
    if range.contains(&value) {
        return Ok(value);
    }
    Err(Problem::at(scalar, format!("`{key}` must be from {} to {}, not {}", range.start(), range.end(), scalar.value)))
}

/// A size, a rate or a duration.
pub(super) fn quantity<T>(scalar: &Scalar, key: &str, range: RangeInclusive<T>) -> Result<T, Problem>
where
    T: FromStr<Err: Display> + PartialOrd + Display,
{
    let value = scalar.value.parse().map_err(|error| Problem::at(scalar, format!("in `{key}`, {error}")))?;
    within(scalar, key, value, range)
}

pub(super) fn integer<T>(scalar: &Scalar, key: &str, range: RangeInclusive<T>) -> Result<T, Problem>
where
    T: FromStr + PartialOrd + Display,
{
    let text = scalar.value.trim().replace('_', "");
    match text.strip_suffix(".0").unwrap_or(&text).parse() {
        Ok(value) => within(scalar, key, value, range),
        Err(_) => {
            let (low, high) = range.into_inner();
            Err(Problem::at(
                scalar,
                format!("`{key}` must be a whole number from {low} to {high}, not {}", scalar.value),
            ))
        }
    }
}

/// A share from 0 to 1, or a percentage.
pub(super) fn fraction(scalar: &Scalar, key: &str) -> Result<f64, Problem> {
    let text = scalar.value.trim();
    let value = match text.strip_suffix('%') {
        Some(percent) => percent.trim().parse::<f64>().map(|percent| percent / 100.0),
        None => text.parse(),
    };
    value.ok().filter(|value| (0.0..=1.0).contains(value)).ok_or_else(|| {
        Problem::at(scalar, format!("`{key}` must be from 0 to 1, as in 0.8 or 80%, not {}", scalar.value))
    })
}
