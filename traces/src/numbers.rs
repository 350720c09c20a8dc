//! Numbers as people and spreadsheets write them: `1500`, `1,500`, `1.500,0` or `1.5e3`.

use homafab_base::ByteSize;

use crate::error::quoted;

/// Marks that only ever part thousands.
const SPACERS: [char; 6] = ['_', ' ', '\'', '\u{2019}', '\u{A0}', '\u{202F}'];

/// Whether `mark` splits the digits into thousands, as in 12,500.
fn is_grouped(digits: &str, mark: char) -> bool {
    let is_digits = |group: &str| group.bytes().all(|byte| byte.is_ascii_digit());
    digits.split_once(mark).is_some_and(|(head, rest)| {
        matches!(head.as_bytes(), [b'1'..=b'9', ..] if head.len() <= 3)
            && is_digits(head)
            && rest.split(mark).all(|group| group.len() == 3 && is_digits(group))
    })
}

fn other(mark: char) -> char {
    if mark == '.' { ',' } else { '.' }
}

/// The decimal mark that a cell proves its file to use. `12.5` and `1,000,000` prove a point, and `1.500` proves nothing.
pub(crate) fn decimal_mark(cell: &str) -> Option<char> {
    let last = cell.chars().rfind(|c| matches!(c, '.' | ','))?;
    let mark = if is_grouped(cell, last) { (cell.matches(last).count() > 1).then(|| other(last))? } else { last };
    parse(cell, mark).map(|_| mark)
}

fn parse(cell: &str, decimal: char) -> Option<f64> {
    let (whole, fraction) = cell.split_once(decimal).unwrap_or((cell, ""));
    let grouping = SPACERS.into_iter().chain([other(decimal)]).find(|mark| is_grouped(whole, *mark));
    let whole = grouping.map_or(whole.into(), |mark| whole.replace(mark, ""));
    if whole.contains(['.', ',']) {
        return None;
    }
    let number: f64 = if fraction.is_empty() { whole } else { format!("{whole}.{fraction}") }.parse().ok()?;
    number.is_finite().then_some(number)
}

/// A number that may have a fraction. `decimal` is the file's mark, if that is known.
pub(crate) fn real(cell: &str, decimal: Option<char>) -> Result<f64, String> {
    let mark = decimal.or_else(|| decimal_mark(cell));
    if mark.is_none() && (is_grouped(cell, '.') || is_grouped(cell, ',')) {
        return Err(format!("{cell} may have decimals or thousands: write it with one more decimal, or with no mark"));
    }
    let number = parse(cell, mark.unwrap_or('.')).filter(|number| *number >= 0.0);
    number.ok_or_else(|| format!("it must be a number from 0 up, not {}", quoted(cell)))
}

/// A whole number up to `most`. It may have a unit of size, as in 2MB.
pub(crate) fn count(cell: &str, decimal: Option<char>, most: u64) -> Result<u64, String> {
    let with_marks = || {
        // With nothing to say otherwise, the mark in a count of 2.000 parts thousands.
        let usual = if is_grouped(cell, '.') { ',' } else { '.' };
        let number = parse(cell, decimal.or_else(|| decimal_mark(cell)).unwrap_or(usual))?;
        (number >= 0.0 && number.fract() == 0.0).then_some(number as u64)
    };
    let with_unit = || Some(cell.parse::<ByteSize>().ok().filter(|_| cell.ends_with(['b', 'B']))?.0);
    let count = cell.parse().ok().or_else(with_marks).or_else(with_unit).filter(|count| *count <= most);
    count.ok_or_else(|| format!("it must be a whole number from 0 to {most}, not {}", quoted(cell)))
}
