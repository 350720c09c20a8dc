//! Builds a page that has no script and nothing to fetch.

use std::io;

use maud::{DOCTYPE, Markup, PreEscaped, html};
use percent_encoding::{AsciiSet, CONTROLS, utf8_percent_encode};

use homafab_results::{Answer, Table};

const STYLE: &str = include_str!("style.css");
/// What cannot stand for itself in a data URL, or would be longer as an HTML entity.
const RESERVED: &AsciiSet = &CONTROLS.add(b'"').add(b'#').add(b'%').add(b'&').add(b'<').add(b'>');
/// What the figures may weigh together, so that the page stays under 5 MB and can be mailed.
const MAX_FIGURE_BYTES: usize = 4_000_000;
/// The link that saves a figure holds a second copy of it, so a larger one has none.
const MAX_SAVED_BYTES: usize = 60_000;
/// A longer name in a table may take several lines.
const LONGEST_UNBROKEN: usize = 32;

/// Whatever it is given as text stays text.
#[derive(Default)]
pub(super) struct Page {
    blocks: Vec<Markup>,
    sections: Vec<String>,
    figures: usize,
    figure_bytes: usize,
    figures_left_out: usize,
}

impl Page {
    /// A page that begins with the verdict. `source` says whether it is live or simulated.
    pub(super) fn answering(answer: &Answer, source: &str) -> Self {
        let mut page = Self::default();
        page.heading("The verdict");
        page.blocks.push(html! {
            @if let Some(summary) = &answer.summary { p.lead { (summary) } }
            p { strong { (source) "." } " Every transport had the same arrivals, links and buffers." }
            @for (name, sentences) in &answer.cases {
                @if !name.is_empty() { h3 { (name) } }
                ul.verdict { @for sentence in sentences { li { (sentence) } } }
            }
            @if !answer.caveats.is_empty() {
                aside {
                    h3 { "What qualifies it" }
                    ul { @for caveat in &answer.caveats { li { (caveat) } } }
                }
            }
        });
        page
    }

    pub(super) fn heading(&mut self, text: &str) {
        self.sections.push(text.into());
        self.blocks.push(html! { h2 id=(format!("part-{}", self.sections.len())) { (text) } });
    }

    pub(super) fn subheading(&mut self, text: &str) {
        self.blocks.push(html! { h3 { (text) } });
    }

    pub(super) fn paragraph(&mut self, text: &str) {
        self.blocks.push(html! { p { (text) } });
    }

    pub(super) fn preformatted(&mut self, text: &str) {
        self.blocks.push(html! { pre { (text) } });
    }

    /// Text that the reader opens.
    pub(super) fn folded(&mut self, title: &str, text: &str) {
        self.blocks.push(html! { details { summary { (title) } pre { (text) } } });
    }

    /// A table with no rows is left out.
    pub(super) fn table(&mut self, table: &Table) {
        if table.rows.is_empty() {
            return;
        }
        let class = |column: usize, cell: &str| {
            (column < table.labels).then_some(if cell.len() > LONGEST_UNBROKEN { "label prose" } else { "label" })
        };
        self.blocks.push(html! {
            div.scrolls tabindex="0" {
                table {
                    thead {
                        tr { @for (column, name) in table.header.iter().enumerate() { th class=[class(column, name)] { (name) } } }
                    }
                    @for row in &table.rows {
                        tr { @for (column, cell) in row.iter().enumerate() { td class=[class(column, cell)] { (cell) } } }
                    }
                }
            }
        });
    }

    /// A table after the words that explain it. Without rows, both are left out.
    pub(super) fn explained(&mut self, text: &str, table: &Table) {
        if !table.rows.is_empty() {
            self.paragraph(text);
            self.table(table);
        }
    }

    /// `svg` comes from plotters, which has escaped the text in it.
    pub(super) fn figure(&mut self, caption: &str, svg: io::Result<String>) -> io::Result<()> {
        let svg = svg?;
        let is_saved = svg.len() <= MAX_SAVED_BYTES;
        let url = is_saved.then(|| format!("data:image/svg+xml,{}", utf8_percent_encode(&svg, RESERVED)));
        let bytes = svg.len() + url.as_ref().map_or(0, String::len);
        if self.figure_bytes + bytes > MAX_FIGURE_BYTES {
            self.figures_left_out += 1;
            return Ok(());
        }
        self.figure_bytes += bytes;
        self.figures += 1;
        self.blocks.push(html! {
            figure {
                figcaption {
                    "Figure " (self.figures) ". " (caption)
                    @if let Some(url) = url {
                        " " a download=(format!("figure-{}.svg", self.figures)) href=(url) { "Save as SVG" }
                    }
                }
                div role="img" aria-label=(caption) { (PreEscaped(svg)) }
            }
        });
        Ok(())
    }

    pub(super) fn finish(self) -> String {
        let page = html! {
            (DOCTYPE)
            html lang="en" {
                head {
                    meta charset="utf-8";
                    meta name="viewport" content="width=device-width, initial-scale=1";
                    title { "Homa Fabric results" }
                    style { (PreEscaped(STYLE)) }
                }
                body {
                    h1 { "Homa Fabric results" }
                    nav { @for (name, number) in self.sections.iter().zip(1..) { a href=(format!("#part-{number}")) { (name) } " " } }
                    @for block in &self.blocks { "\n" (block) }
                    @if self.figures_left_out > 0 {
                        p { (self.figures_left_out) " figures were left out, to keep this file small. Their numbers are in results.json." }
                    }
                }
            }
        };
        page.into_string()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn figures_past_the_budget_are_left_out_and_counted() {
        let mut page = Page::default();
        for _ in 0..7 {
            page.figure("big", Ok("x".repeat(900_000))).unwrap();
        }
        let text = page.finish();
        assert!(text.len() < 4_000_000);
        assert!(text.contains("3 figures were left out"));
    }
}
