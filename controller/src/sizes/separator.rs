//! Which character separates a file's cells.

use super::numbers::is_grouped;
use super::rows::{Line, Row, Rows};
use super::{Kind, SizesError};

/// Of two that fit equally well, the later wins.
const SEPARATORS: [char; 5] = [' ', ',', '|', ';', '\t'];

/// An error ends the rows early. It is reported when the file is read with the separator that wins.
fn split(sample: &[Line], separator: char) -> Vec<Row> {
    Rows::new(sample.iter().cloned().map(Ok), separator).map_while(Result::ok).collect()
}

/// The separator under which the most rows have several numbers and little else.
pub(super) fn detect(sample: &[Line], kind: Option<Kind>, has_column: bool) -> Result<char, SizesError> {
    let score = |separator: &char| -> usize {
        let row_score = |row: &Row| match row.cells.len() {
            _ if !row.has_number() => 0,
            // A column that is empty throughout still leaves its separator, as in `100,`.
            1 => {
                let line = &sample[sample.partition_point(|line| line.number < row.line)];
                usize::from(*separator != ' ' && line.text.ends_with(*separator))
            }
            _ if row.is_numeric() => 3,
            _ => 1,
        };
        split(sample, *separator).iter().map(row_score).sum()
    };
    let best = SEPARATORS.into_iter().max_by_key(score).unwrap_or('\t');
    let may_be_list = kind.is_none_or(|kind| kind == Kind::List);
    if matches!(best, ',' | ' ') && may_be_list && marks_thousands(sample, best, kind.is_some(), has_column)? {
        return Ok('\t');
    }
    Ok(best)
}

/// Whether the file is one column of sizes such as `12,500`, and not two columns.
fn marks_thousands(sample: &[Line], mark: char, is_list: bool, has_column: bool) -> Result<bool, SizesError> {
    let mut lines = split(sample, '\t');
    lines.retain(|line| line.cell(0).starts_with(|c: char| c.is_ascii_digit()));
    let groups: Vec<Vec<_>> = lines.iter().map(|line| line.cell(0).split(mark).collect()).collect();
    let marked: Vec<_> = lines.iter().filter(|line| line.cell(0).contains(mark)).collect();
    if marked.is_empty() || !marked.iter().all(|line| line.cells.len() == 1 && is_grouped(line.cell(0), mark)) {
        return Ok(false);
    }
    // Columns are as many in every row, and none has a number such as 050.
    let width = groups[0].len();
    if groups.iter().any(|row| row.len() != width || row.iter().any(|group| group.starts_with('0'))) {
        return Ok(true);
    }
    match split(sample, mark).iter().rfind(|row| !row.has_number()).map(|header| &header.cells[..]) {
        Some(names) if names.len() == width => Ok(false),
        Some([name]) if ["size", "bytes"].contains(&name.to_lowercase().as_str()) => Ok(true),
        _ if has_column => Ok(false),
        _ if is_list || width > 2 => Ok(true),
        _ if mark == ' ' => Ok(false),
        _ => {
            let (text, fix) = (marked[0].cell(0), "`--kind list` or `--kind histogram` settles it");
            Err(SizesError::at(marked[0].line, format!("{text} may be one size, or a size and a count: {fix}")))
        }
    }
}
