//! Finds the header, and what its names mean.
//!
//! A name is *plain* if every word of it is known: `msg_size` and `Message count` are, `group_size` and `retry_count`
//! are not. A plain name is believed. Any other is only a hint.

use super::numbers::suffix;
use super::rows::Row;
use super::{Kind, SizesError, Unit, quoted};

const SIZE: &str = "size sizes bytes length len packets pkts msgsize messagesize flowsize kb kib mb mib gb gib";
const CDF: &str = "cdf ecdf cum cumulative percentile quantile";
const COUNT: &str = "count counts freq frequency weight pdf pmf messages n occurrences";
/// These head a column that may or may not be cumulative.
const SHARE: &str = "prob probability percent percentage fraction share p";
/// These mean a count only where there is nothing else beside the sizes.
const COUNTED: &str = "flows requests rpcs msgs calls samples hits number num";
/// These change no name's meaning.
const FILLER: &str = "msg message flow rpc in of";

fn words(name: &str) -> Vec<String> {
    name.to_lowercase().split(|c: char| !c.is_alphabetic()).filter(|word| !word.is_empty()).map(Into::into).collect()
}

fn is_in(word: &str, list: &str) -> bool {
    list.split(' ').any(|known| known == word)
}

fn mentions(name: &str, list: &str) -> bool {
    words(name).iter().any(|word| is_in(word, list))
}

fn is_made_of(name: &str, lists: &[&str]) -> bool {
    let is_known = |word: &String| is_in(word, FILLER) || lists.iter().any(|list| is_in(word, list));
    !name.contains(char::is_numeric) && words(name).iter().all(is_known)
}

pub(super) fn mentions_size(name: &str) -> bool {
    mentions(name, SIZE)
}

pub(super) fn is_plain_size(name: &str) -> bool {
    mentions_size(name) && is_made_of(name, &[SIZE, "b byte"])
}

/// Our own `messages.csv` has the responses' sizes in a column of their own.
pub(super) fn is_responses(name: &str) -> bool {
    is_same(name, "response_bytes")
}

/// Names match whatever their case and spacing, so `--column msg_size` finds `Msg Size`.
fn is_same(a: &str, b: &str) -> bool {
    let letters = |name: &str| name.to_lowercase().replace(|c: char| c.is_whitespace() || c == '_', "");
    letters(a) == letters(b)
}

/// The unit in a name such as `size (KB)`, with its factor.
pub(super) fn unit(name: &str) -> Option<(f64, Unit)> {
    let words = words(name);
    // `packet_size` is the size of a packet, and `size (pkt)` is a size in packets.
    let is_unit =
        |(index, word): &(usize, &String)| !is_in(word, "b p pkt packet") || *index > 0 && index + 1 == words.len();
    words.iter().enumerate().filter(is_unit).find_map(|(_, word)| {
        let (factor, unit) = suffix(word)?;
        Some((factor, unit?))
    })
}

/// A column whose name suggests that it says how common each size is.
#[derive(Clone, Copy)]
pub(super) struct Weights {
    pub column: usize,
    pub kind: Option<Kind>,
    pub is_plain: bool,
}

/// The best such column among `columns`: a plain name before a hint, and a CDF before counts unless counts are `wanted`.
pub(super) fn weights(header: &Row, columns: &[usize], wanted: Option<Kind>) -> Option<Weights> {
    let mut meanings = vec![(CDF, Some(Kind::Cdf)), (COUNT, Some(Kind::Histogram)), (SHARE, None)];
    if wanted == Some(Kind::Histogram) {
        meanings.rotate_left(1);
    }
    if columns.len() == 1 {
        meanings.push((COUNTED, Some(Kind::Histogram)));
    }
    let mut found = Vec::new();
    for (list, kind) in meanings {
        for &column in columns.iter().filter(|column| mentions(header.cell(**column), list)) {
            let name = header.cell(column);
            // A first column called `n` may only number the rows.
            let is_doubtful = column == 0 && name.eq_ignore_ascii_case("n") || list == COUNT && mentions(name, CDF);
            let is_plain = is_made_of(name, &[CDF, COUNT, SHARE, COUNTED]) && !is_doubtful;
            if is_plain || list != COUNTED {
                found.push(Weights { column, kind, is_plain });
            }
        }
    }
    found.into_iter().min_by_key(|weights| !weights.is_plain)
}

/// The header's index: a row with no numbers that is as wide as the data below it.
pub(super) fn find(rows: &[Row], is_spaced: bool, column: Option<&str>) -> Option<usize> {
    let is_chosen = |name: &String| column.is_some_and(|column| is_same(name, column));
    let could_be_header = |index: &usize| {
        let (row, below) = (&rows[*index], &rows[index + 1..]);
        let width = below.iter().map(|row| row.cells.len()).max().unwrap_or(0);
        if row.has_number() || row.cells.len() < width {
            return false;
        }
        !is_spaced || row.cells.len() == width && (row.cells.iter().any(is_chosen) || !is_title(row))
    };
    let end = rows.iter().position(Row::is_numeric).or_else(|| rows.iter().rposition(Row::has_number))?;
    let candidates: Vec<_> = (0..end).filter(could_be_header).collect();
    let names_sizes = |index: &&usize| rows[**index].cells.iter().any(|name| is_chosen(name) || mentions_size(name));
    let is_above_data = |index: &&usize| rows[**index + 1].has_number();
    let header = candidates.iter().rfind(names_sizes).or_else(|| candidates.iter().find(is_above_data))?;
    // Logs that were joined end to end repeat their header.
    rows.iter().position(|row| row.cells == rows[*header].cells)
}

/// Split at its spaces, a title such as "Flow sizes" looks like two names.
fn is_title(row: &Row) -> bool {
    let text = row.cells.join(" ");
    if mentions_size(row.cell(0)) || [CDF, COUNT, SHARE].iter().any(|list| mentions(&text, list)) {
        return false;
    }
    !mentions_size(&text) || mentions(&text, "sizes") || is_plain_size(&text)
}

/// The names of these columns, for a message.
pub(super) fn list(header: &Row, columns: impl IntoIterator<Item = usize>) -> String {
    let names = columns.into_iter().map(|column| header.cell(column)).filter(|name| !name.is_empty());
    names.take(20).map(quoted).collect::<Vec<_>>().join(", ")
}

/// The column that `--column` gives by name, or by number from 1.
pub(super) fn chosen(header: Option<&Row>, wanted: &str, width: usize) -> Result<usize, SizesError> {
    let names = header.map_or(&[][..], |header| &header.cells[..]);
    let matches: Vec<_> = (0..names.len()).filter(|column| is_same(&names[*column], wanted)).collect();
    let numbers = format!("`--column 1` to `--column {width}`");
    let problem = match (&matches[..], wanted.trim().parse::<usize>(), header) {
        ([column], ..) => return Ok(*column),
        ([], Ok(number), _) if (1..=width).contains(&number) => return Ok(number - 1),
        ([], _, Some(header)) => {
            format!("there is no column {wanted:?}: the header has {}", list(header, 0..names.len()))
        }
        ([], _, None) => format!("there is no column {wanted:?}, and no header: use {numbers}"),
        _ => format!("several columns are named {wanted:?}: use {numbers}"),
    };
    Err(SizesError::new(problem))
}

/// The one column that is named as sizes, if any is.
pub(super) fn sizes(header: &Row) -> Result<Option<usize>, SizesError> {
    let rank = |column: &usize| match header.cell(*column) {
        name if is_plain_size(name) => 3,
        name if is_responses(name) => 1,
        name if mentions_size(name) => 2,
        _ => 0,
    };
    let columns = 0..header.cells.len();
    let best = columns.clone().map(|column| rank(&column)).max().unwrap_or(0);
    let found: Vec<_> = columns.filter(|column| best > 0 && rank(column) == best).collect();
    if found.len() > 1 {
        let names = list(header, found);
        return Err(SizesError::at(
            header.line,
            format!("any of {names} may hold the sizes: `--column NAME` settles it"),
        ));
    }
    Ok(found.first().copied())
}
