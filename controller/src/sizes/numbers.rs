//! From a cell to a number, as people write it: `1500`, `1,500`, `1.500,0`, `1.5 KB` or `50%`.

use homafab_base::ByteSize;

use super::{Unit, quoted};

/// The largest size: 1 TiB.
pub(super) const MAX_SIZE: f64 = (1u64 << 40) as f64;

/// The factor that a suffix stands for, and the unit that it names.
pub(super) fn suffix(text: &str) -> Option<(f64, Option<Unit>)> {
    match text.to_lowercase().as_str() {
        "%" => Some((0.01, None)),
        "p" | "pkt" | "pkts" | "packet" | "packets" => Some((1.0, Some(Unit::Packets))),
        "k" => Some((1e3, None)),
        "m" => Some((1e6, None)),
        "g" => Some((1e9, None)),
        name if name.starts_with(char::is_alphabetic) => {
            format!("1{name}").parse::<ByteSize>().ok().map(|size| (size.0 as f64, Some(Unit::Bytes)))
        }
        _ => None,
    }
}

/// Splits a cell into its number and its suffix.
fn parts(cell: &str) -> (&str, &str) {
    let number = cell.trim_end_matches(|c: char| c.is_alphabetic() || c == '%');
    (number.trim_end(), &cell[number.len()..])
}

/// Whether `mark` splits these digits into thousands, as in 12,500.
pub(super) fn is_grouped(digits: &str, mark: char) -> bool {
    let mut groups = digits.split(mark);
    let is_digits = |group: &str| group.bytes().all(|byte| byte.is_ascii_digit());
    let head =
        groups.next().is_some_and(|head| (1..=3).contains(&head.len()) && is_digits(head) && !head.starts_with('0'));
    head && digits.contains(mark) && groups.all(|group| group.len() == 3 && is_digits(group))
}

/// The decimal mark that a cell proves its file to use, if it proves any.
pub(super) fn decimal_mark(cell: &str) -> Option<char> {
    let digits = parts(cell).0;
    let last = digits.chars().rfind(|c| matches!(c, '.' | ','))?;
    if !is_grouped(digits, last) {
        Some(last)
    } else {
        // Two marks of a kind can only be grouping, so the other kind is the decimal one.
        (digits.matches(last).count() > 1).then_some(if last == '.' { ',' } else { '.' })
    }
}

/// A cell's value, with its suffix applied.
#[derive(Clone, Copy, Debug)]
pub(super) struct Number {
    pub value: f64,
    pub unit: Option<Unit>,
    pub has_suffix: bool,
}

/// Reads a cell. It may come out negative or not finite: that is for [`checked`] to refuse.
pub(super) fn number(cell: &str, decimal: char) -> Option<Number> {
    if let Some(value) = cell.parse().ok().filter(|_| decimal == '.' || !cell.contains('.')) {
        return Some(Number { value, unit: None, has_suffix: false });
    }
    let (digits, name) = parts(cell);
    let (factor, unit) = if name.is_empty() { (1.0, None) } else { suffix(name)? };
    let digits = digits.replace('\u{2212}', "-");
    let (whole, fraction) = digits.split_once(decimal).unwrap_or((&digits, ""));
    let grouping =
        [',', '.', '\'', '\u{2019}', '_', ' ', '\u{A0}', '\u{202F}'].into_iter().find(|mark| is_grouped(whole, *mark));
    let whole = grouping.map_or(whole.into(), |mark| whole.replace(mark, ""));
    if whole.contains('.') {
        return None;
    }
    let value: f64 = if fraction.is_empty() { whole } else { format!("{whole}.{fraction}") }.parse().ok()?;
    Some(Number { value: value * factor, unit, has_suffix: !name.is_empty() })
}

pub(super) fn is_number(cell: &str) -> bool {
    number(cell, '.').or_else(|| number(cell, ',')).is_some()
}

/// Reads a size or a weight, or says what is wrong with it.
pub(super) fn checked(cell: &str, decimal: char, what: &str) -> Result<Number, String> {
    match number(cell, decimal) {
        _ if cell.is_empty() => Err(format!("the {what} is missing")),
        Some(number) if number.value < 0.0 => Err(format!("the {what} {cell:.40} is negative")),
        Some(number) if number.value.is_finite() => Ok(number),
        _ => Err(format!("the {what} {} is not a number", quoted(cell))),
    }
}

/// How near to 1 or 100 a rounded CDF ends, and how near two means are to count as one.
const TOLERANCE: f64 = 1e-3;

pub(super) fn is_near(value: f64, expected: f64) -> bool {
    (value - expected).abs() <= TOLERANCE * expected
}

/// Whether this is all of the messages, as a fraction or in percent.
pub(super) fn is_whole(total: f64) -> bool {
    is_near(total, 1.0) || is_near(total, 100.0)
}
