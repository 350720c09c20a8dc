//! Builds a page that has no script and nothing to fetch.

use std::io;

use maud::{DOCTYPE, Markup, PreEscaped, html};
use percent_encoding::{AsciiSet, CONTROLS, utf8_percent_encode};

use homafab_results::Table;

const STYLE: &str = "
body { font: 15px/1.5 system-ui, sans-serif; color: #222; background: #fff; max-width: 1040px; margin: 2em auto; padding: 0 1em }
.scrolls { overflow-x: auto }
table { border-collapse: collapse; margin: 1em 0; font-variant-numeric: tabular-nums }
th, td { padding: .2em .6em; text-align: right; border-bottom: 1px solid #ddd; white-space: nowrap }
.label { text-align: left }
.warning { background: #fff3cd; padding: .5em 1em }
figure { margin: 1.5em 0 }
figcaption { font-weight: 600 }
figcaption a { font-weight: 400; margin-left: 1em }
svg { max-width: 100%; height: auto }
pre { background: #f6f6f6; padding: 1em; overflow-x: auto }
@media print { figcaption a { display: none } }
";

/// What cannot stand for itself in a data URL, or would be longer as an HTML entity.
const RESERVED: &AsciiSet = &CONTROLS.add(b'"').add(b'#').add(b'%').add(b'&').add(b'<').add(b'>');

/// Whatever it is given as text stays text.
#[derive(Default)]
pub(super) struct Page {
    blocks: Vec<Markup>,
    figures: usize,
}

impl Page {
    pub(super) fn heading(&mut self, text: &str) {
        self.blocks.push(html! { h2 { (text) } });
    }

    pub(super) fn subheading(&mut self, text: &str) {
        self.blocks.push(html! { h3 { (text) } });
    }

    pub(super) fn paragraph(&mut self, text: &str) {
        self.blocks.push(html! { p { (text) } });
    }

    pub(super) fn warning(&mut self, text: &str) {
        self.blocks.push(html! { p.warning { (text) } });
    }

    pub(super) fn preformatted(&mut self, text: &str) {
        self.blocks.push(html! { pre { (text) } });
    }

    /// A table with no rows is left out.
    pub(super) fn table(&mut self, table: &Table) {
        if table.rows.is_empty() {
            return;
        }
        let class = |column: usize| (column < table.labels).then_some("label");
        self.blocks.push(html! {
            div.scrolls {
                table {
                    tr { @for (column, name) in table.header.iter().enumerate() { th class=[class(column)] { (name) } } }
                    @for row in &table.rows {
                        tr { @for (column, cell) in row.iter().enumerate() { td class=[class(column)] { (cell) } } }
                    }
                }
            }
        });
    }

    /// `svg` comes from plotters, which has escaped the text in it.
    pub(super) fn figure(&mut self, caption: &str, svg: io::Result<String>) -> io::Result<()> {
        let svg = svg?;
        self.figures += 1;
        let file = format!("figure-{}.svg", self.figures);
        let url = format!("data:image/svg+xml,{}", utf8_percent_encode(&svg, RESERVED));
        self.blocks.push(html! {
            figure {
                figcaption { "Figure " (self.figures) ". " (caption) a download=(file) href=(url) { "Save as SVG" } }
                (PreEscaped(svg))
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
                    @for block in &self.blocks { "\n" (block) }
                }
            }
        };
        page.into_string()
    }
}
