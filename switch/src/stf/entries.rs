//! STF's table entries: `[PRIORITY] FIELD:VALUE... ACTION PARAMETER:VALUE...`.

use homafab_p4runtime::value::mask;
use homafab_p4runtime::{Match, MatchKind};

use crate::pipeline::Pipeline;
use crate::program::{Call, KeyField, RowKey};

/// A number, and which of its bits count: a `*` stands for any digit.
pub(super) fn masked_number(text: &str) -> Result<(u128, u128), String> {
    let bad = || format!("{text} is not a number");
    let lower = text.to_lowercase();
    let (digits, bits) = match (lower.strip_prefix("0x"), lower.strip_prefix("0b")) {
        (Some(digits), _) => (digits, 4),
        (_, Some(digits)) => (digits, 1),
        _ => return text.parse().map(|value| (value, u128::MAX)).map_err(|_| bad()),
    };
    let value = u128::from_str_radix(&digits.replace('*', "0"), 1 << bits).map_err(|_| bad())?;
    Ok((
        value,
        digits.chars().fold(u128::MAX, |cares, digit| cares << bits | if digit == '*' { 0 } else { mask(bits) }),
    ))
}

/// The position of the one name that is `wanted`, or else that ends with it.
fn find<'a>(names: impl Iterator<Item = &'a str> + Clone, wanted: &str) -> Result<usize, String> {
    // A script writes a stack's element `name[0]` as `name$0`.
    let plain = |name: &str| name.replace('[', "$").replace(']', "");
    let (wanted, suffix) = (plain(wanted), format!(".{}", plain(wanted)));
    let mut partial = names.clone().enumerate().filter(|(_, name)| plain(name).ends_with(&suffix));
    match (names.clone().position(|name| plain(name) == wanted), partial.next(), partial.next()) {
        (Some(index), ..) | (None, Some((index, _)), None) => Ok(index),
        _ => Err(format!("{wanted} is not exactly one of {}", names.collect::<Vec<_>>().join(", "))),
    }
}

fn field_match(field: &KeyField, text: &str) -> Result<Option<Match>, String> {
    let (number, length) = text.split_once('/').map_or((text, None), |(number, length)| (number, Some(length)));
    let (value, cares) = masked_number(number)?;
    let (value, cares) = (value & mask(field.width), cares & mask(field.width));
    Ok(match field.kind {
        MatchKind::Ternary => (cares != 0).then_some(Match::Ternary(value, cares)),
        MatchKind::Range => Some(Match::Range(value, value | !cares & mask(field.width))),
        MatchKind::Lpm => {
            let length = length.map_or(Ok(cares.count_ones()), super::number)?.min(field.width);
            Some(Match::Prefix(value & !mask(field.width - length), length))
        }
        MatchKind::Exact | MatchKind::Optional => Some(Match::Exact(value)),
    })
}

pub(super) fn add(pipeline: &mut Pipeline, name: &str, words: &[&str], is_default: bool) -> Result<(), String> {
    let number = find(pipeline.program.tables.iter().map(|table| table.name.as_str()), name)?;
    let table = &pipeline.program.tables[number];
    let priority = words.first().and_then(|word| word.parse::<u16>().ok());
    let words = &words[usize::from(priority.is_some())..];
    let action = words.iter().position(|word| !word.contains(':')).ok_or("the entry has no action")?;
    let pairs = |words: &'_ [&'_ str]| {
        words
            .iter()
            .filter_map(|word| word.rsplit_once(':'))
            .map(|(a, b)| (a.to_owned(), b.to_owned()))
            .collect::<Vec<_>>()
    };

    let index = find(table.actions.iter().map(|action| action.name.as_str()), words[action])?;
    let mut params = vec![0; table.actions[index].params.len()];
    for (name, value) in pairs(&words[action + 1..]) {
        let position = find(table.actions[index].params.iter().map(String::as_str), &name)?;
        params[position] = masked_number(&value)?.0 & mask(table.actions[index].widths[position]);
    }
    let call = Call { action: index, params: params.into() };
    if is_default {
        pipeline.change_table(number, |entries| entries.set_default(&call));
        return Ok(());
    }
    let mut fields = vec![None; table.key.len()];
    for (name, value) in pairs(&words[..action]) {
        let position = find(table.key.iter().map(|field| field.name.as_str()), &name)?;
        fields[position] = field_match(&table.key[position], &value)?;
    }
    let priority = if table.has_priorities() { i32::from(priority.unwrap_or(0)) + 1 } else { 0 };
    pipeline.change_table(number, |entries| entries.insert(&RowKey { fields, priority }, &call));
    Ok(())
}
