//! A picture of the fabric, with hosts at the bottom and each tier of switches above the last. Busier links are heavier.

use std::collections::{BTreeMap, VecDeque};
use std::io;

use homafab_results::LinkTotals;
use homafab_topology::HostId;
use plotters::prelude::*;
use plotters::style::text_anchor::{HPos, Pos, VPos};

use crate::plot::{self, Key};

/// A large fabric is drawn with this many of its busiest links, and as many of the others, evenly spread.
const DRAWN: usize = 400;
/// The most nodes in a tier that get their names, and that get a mark.
const MAX_NAMED: usize = 7;
const MAX_MARKED: usize = 80;
const MAX_CROSSES: usize = 40;
const MARGIN: f64 = 30.0;
/// By the share of the busiest link's time that a link was busy.
const HEATS: [(f64, RGBColor, u32, &str); 3] = [
    (0.0, RGBColor(205, 205, 205), 1, "under 40% as busy as the busiest"),
    (0.4, RGBColor(230, 159, 0), 2, "40% to 80%"),
    (0.8, RGBColor(140, 30, 0), 4, "over 80%"),
];

/// The nodes, numbered in the order in which the links name them.
struct Graph<'a> {
    names: Vec<&'a str>,
    neighbours: Vec<Vec<usize>>,
    /// For each link.
    ends: Vec<[usize; 2]>,
}

impl<'a> Graph<'a> {
    fn of(links: &'a [LinkTotals]) -> Self {
        let mut graph = Self { names: Vec::new(), neighbours: Vec::new(), ends: Vec::new() };
        let mut numbers = BTreeMap::new();
        for link in links {
            let [a, b] = [&link.a, &link.b].map(|name| {
                *numbers.entry(name).or_insert_with(|| {
                    graph.names.push(name);
                    graph.neighbours.push(Vec::new());
                    graph.names.len() - 1
                })
            });
            graph.neighbours[a].push(b);
            graph.neighbours[b].push(a);
            graph.ends.push([a, b]);
        }
        graph
    }

    /// The nodes by their distance from the nearest host. Hosts are beside the others of their first switch.
    fn tiers(&self) -> Vec<Vec<usize>> {
        let mut distances = Vec::from_iter(self.names.iter().map(|name| name.parse::<HostId>().ok().map(|_| 0)));
        let mut queue = VecDeque::from_iter((0..self.names.len()).filter(|node| distances[*node].is_some()));
        while let Some(node) = queue.pop_front() {
            for next in &self.neighbours[node] {
                if distances[*next].is_none() {
                    distances[*next] = distances[node].map(|distance: usize| distance + 1);
                    queue.push_back(*next);
                }
            }
        }
        let mut tiers = vec![Vec::new(); distances.iter().flatten().max().map_or(2, |most| (most + 1).max(2))];
        for (node, distance) in distances.iter().enumerate() {
            tiers[distance.unwrap_or(1)].push(node);
        }
        tiers[0].sort_by_key(|host| self.neighbours[*host].first().copied());
        tiers
    }
}

/// How long the link's busier direction was busy, in any unit. Earlier releases kept no rate.
fn busy(link: &LinkTotals) -> f64 {
    let bytes = link.bytes_from_a.max(link.bytes.saturating_sub(link.bytes_from_a));
    bytes as f64 / link.rate_bps.max(1) as f64
}

/// The links to draw, the busiest last so that they lie on top.
fn drawn(links: &[LinkTotals]) -> Vec<usize> {
    let mut order = Vec::from_iter(0..links.len());
    order.sort_by(|a, b| busy(&links[*a]).total_cmp(&busy(&links[*b])));
    let (others, busiest) = order.split_at(links.len().saturating_sub(DRAWN));
    others.iter().step_by(others.len().div_ceil(DRAWN).max(1)).chain(busiest).copied().collect()
}

/// A link within a tier bends upwards, so as not to lie on others.
fn line(from: (i32, i32), to: (i32, i32)) -> [(i32, i32); 3] {
    let bend = if from.1 == to.1 { 8 + (from.0 - to.0).abs() / 24 } else { 0 };
    [from, ((from.0 + to.0) / 2, (from.1 + to.1) / 2 - bend), to]
}

pub(super) fn chart(links: &[LinkTotals]) -> io::Result<String> {
    let (graph, busiest) = (Graph::of(links), links.iter().map(busy).fold(f64::MIN_POSITIVE, f64::max));
    let (tiers, drawn) = (graph.tiers(), drawn(links));
    let mut lossy = Vec::from_iter((0..links.len()).filter(|link| links[*link].drops > 0));
    lossy.sort_by_key(|link| std::cmp::Reverse(links[*link].drops));
    let key = |(_, colour, width, name): (f64, RGBColor, u32, &str)| Key::new(name, colour.stroke_width(width));
    let mut keys = Vec::from(HEATS.map(key));
    if !lossy.is_empty() {
        keys.push(Key::new("a cross marks the links that dropped most", WHITE.into()));
    }
    if drawn.len() < links.len() {
        keys.push(Key::new(
            &format!("{} of {} links, with the {DRAWN} busiest", drawn.len(), links.len()),
            WHITE.into(),
        ));
    }
    plot::figure(&keys, &[], |area| {
        let (width, height) = (f64::from(area.dim_in_pixel().0), f64::from(area.dim_in_pixel().1));
        let mut places = vec![(0, 0); graph.names.len()];
        for (level, tier) in tiers.iter().enumerate() {
            let y = height - MARGIN - (height - 2.0 * MARGIN) * level as f64 / (tiers.len() - 1) as f64;
            for (order, node) in tier.iter().enumerate() {
                places[*node] =
                    ((MARGIN + (width - 2.0 * MARGIN) * (order as f64 + 0.5) / tier.len() as f64) as i32, y as i32);
            }
        }
        let line_of = |link: usize| line(places[graph.ends[link][0]], places[graph.ends[link][1]]);
        for link in drawn {
            let heat = HEATS.iter().rfind(|heat| busy(&links[link]) / busiest >= heat.0).unwrap_or(&HEATS[0]);
            area.draw(&PathElement::new(line_of(link), heat.1.stroke_width(heat.2)))?;
        }
        for link in lossy.into_iter().take(MAX_CROSSES) {
            area.draw(&Circle::new(line_of(link)[1], 9, WHITE.filled()))?;
            area.draw(&Cross::new(line_of(link)[1], 5, BLACK.stroke_width(2)))?;
        }
        let centred = TextStyle::from(plot::FONT).pos(Pos::new(HPos::Center, VPos::Center));
        for (level, tier) in tiers.iter().enumerate() {
            for node in tier.iter().filter(|_| tier.len() <= MAX_MARKED) {
                area.draw(&Circle::new(places[*node], if level == 0 { 3 } else { 5 }, BLACK.filled()))?;
            }
            // A long tier is named by a few of its nodes.
            let named = tier.iter().skip(tier.len() / MAX_NAMED / 2).step_by(tier.len().div_ceil(MAX_NAMED).max(1));
            for node in named {
                let name = String::from_iter(graph.names[*node].chars().take(12));
                let (x, y) = (places[*node].0, places[*node].1 + if level == 0 { 16 } else { -18 });
                let half = 5 * name.chars().count() as i32;
                area.draw(&Rectangle::new([(x - half, y - 9), (x + half, y + 9)], WHITE.mix(0.85).filled()))?;
                area.draw_text(&name, &centred, (x, y))?;
            }
        }
        Ok(())
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    fn link(a: String, b: String, bytes: u64) -> LinkTotals {
        LinkTotals { a, b, bytes, bytes_from_a: 0, drops: bytes % 2, peak_buffer_bytes: 0, rate_bps: 1 }
    }

    #[test]
    fn a_fabric_of_8192_hosts_has_three_tiers_and_a_small_picture_with_its_busiest_link() {
        let down = (0..8_192).map(|host| link(format!("h{}", host + 1), format!("leaf{}", host / 64), host));
        let up = (0..8_192).map(|n| link(format!("leaf{}", n / 64), format!("spine{}", n % 64), 10_000 - n));
        let links = Vec::from_iter(down.chain(up));
        assert_eq!(Vec::from_iter(Graph::of(&links).tiers().iter().map(Vec::len)), [8_192, 128, 64]);
        assert_eq!(drawn(&links).last(), Some(&8_192));
        assert!(chart(&links).unwrap().len() < 200_000);
    }

    #[test]
    fn links_that_reach_no_host_are_drawn_too() {
        assert!(chart(&[link("<a>".into(), "b".into(), 0)]).unwrap().contains("&lt;a&gt;"));
    }
}
