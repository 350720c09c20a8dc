//! One interval of `top`, as tables.

use std::io;

use super::buffers::Buffers;
use super::counters::{Cell, CellRate, Flow, Queue, Rates};
use crate::output;

/// Three digits and a prefix, as in 12.5M.
fn short(rate: f64) -> String {
    let prefixes = [("T", 1e12), ("G", 1e9), ("M", 1e6), ("k", 1e3)];
    let (prefix, scale) = prefixes.into_iter().find(|(_, scale)| rate >= 0.9995 * scale).unwrap_or(("", 1.0));
    let decimals = match rate / scale {
        0.0 | 99.95.. => 0,
        9.995.. => 1,
        _ => 2,
    };
    format!("{:.decimals$}{prefix}", rate / scale)
}

/// The `most` busiest rows, in their own order so that they keep their places from one screen to the next.
fn busiest<T>(rows: &[T], most: usize, flow: impl Fn(&T) -> Flow) -> Vec<&T> {
    let mut places: Vec<_> = (0..rows.len()).collect();
    places.sort_by(|a, b| {
        let (a, b) = (flow(&rows[*a]), flow(&rows[*b]));
        (b.bits_per_second.total_cmp(&a.bits_per_second))
            .then(b.packets_per_second.total_cmp(&a.packets_per_second))
            .then(b.packets.cmp(&a.packets))
    });
    places.truncate(most);
    places.sort_unstable();
    places.into_iter().map(|place| &rows[place]).collect()
}

fn section(header: &[&str], labels: usize, rows: Vec<Vec<String>>, of: usize) -> io::Result<()> {
    if of == 0 {
        return Ok(());
    }
    let left_out = of - rows.len();
    output::line("")?;
    output::table(header, labels, rows)?;
    if left_out > 0 {
        output::line(format_args!("and {left_out} quieter ones; --rows shows more"))?;
    }
    Ok(())
}

fn queue_row(queue: &Queue) -> Vec<String> {
    let rates =
        [queue.flow.bits_per_second, queue.flow.packets_per_second, queue.marks_per_second, queue.trims_per_second];
    let totals = [queue.flow.packets, queue.marks, queue.trims];
    let place = [queue.port, queue.level].map(|number| number.to_string());
    place.into_iter().chain(rates.map(short)).chain(totals.map(|total| total.to_string())).collect()
}

fn counter_row(CellRate { name, cell, flow }: &CellRate) -> Vec<String> {
    let cell = match cell {
        Cell::Indexed { index } => index.to_string(),
        Cell::Direct { r#match, priority: 0 } => r#match.to_string(),
        Cell::Direct { r#match, priority } => format!("{match}, priority {priority}"),
    };
    let (bits, packets) = (short(flow.bits_per_second), short(flow.packets_per_second));
    vec![name.clone(), cell, bits, packets, flow.packets.to_string(), flow.bytes.to_string()]
}

pub(super) fn print(Rates { queues, counters }: &Rates, buffers: Option<&Buffers>, most: usize) -> io::Result<()> {
    if queues.is_empty() && counters.is_empty() {
        output::line("\nNo counter has counted anything yet.")?;
    }
    let header = ["port", "level", "bit/s", "packets/s", "marks/s", "trims/s", "packets", "marks", "trims"];
    section(&header, 2, busiest(queues, most, |it| it.flow).into_iter().map(queue_row).collect(), queues.len())?;
    let header = ["counter", "cell", "bit/s", "packets/s", "packets", "bytes"];
    section(&header, 2, busiest(counters, most, |it| it.flow).into_iter().map(counter_row).collect(), counters.len())?;
    let Some(Buffers { frames, peak_bytes }) = buffers else {
        return output::line(
            "\nP4Runtime does not report drops or queue depths. For `homafab switch`, --status-addr does.",
        );
    };
    let rows =
        frames.iter().map(|it| vec![it.name.replace('_', " "), short(it.frames_per_second), it.frames.to_string()]);
    section(&["frames", "per second", "total"], 1, rows.collect(), frames.len())?;
    let row = ["fullest port, bytes".into()].into_iter().chain(peak_bytes.map(|bytes| bytes.to_string()));
    section(&["queue at level", "0", "1", "2", "3", "4", "5", "6", "7"], 1, vec![row.collect()], 1)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn rates_have_three_digits() {
        let rates = [0.0, 0.5, 12.0, 999.0, 999.9, 1_234.0, 12.5e6, 400e9];
        assert_eq!(rates.map(short), ["0", "0.50", "12.0", "999", "1.00k", "1.23k", "12.5M", "400G"]);
    }

    #[test]
    fn the_busiest_rows_keep_their_order() {
        let flow = |rate: &f64| Flow { packets_per_second: *rate, ..Flow::default() };
        assert_eq!(busiest(&[2.0, 1.0, 9.0, 0.0], 2, flow), [&2.0, &9.0]);
    }
}
