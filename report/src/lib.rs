//! `report.html`, for one race or for several. It is made from `results.json` alone.
//!
//! It says who won, then why, and then what to configure.

mod axis;
mod charts;
mod configure;
mod congestion;
mod cutoffs;
mod fabric;
mod page;
mod plot;
mod race;
mod ranks;
mod sweep;

pub use cutoffs::cutoffs_chart;
pub use race::of_race;
pub use sweep::of_comparison;

/// Each item once, in the order of first appearance.
fn distinct<T: PartialEq>(items: impl IntoIterator<Item = T>) -> Vec<T> {
    let mut seen = Vec::new();
    for item in items {
        if !seen.contains(&item) {
            seen.push(item);
        }
    }
    seen
}
