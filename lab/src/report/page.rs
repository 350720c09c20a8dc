//! Builds a page that has no script and nothing to fetch.

use std::io;

use crate::results::Table;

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

fn escape(text: &str) -> String {
    text.replace('&', "&amp;").replace('<', "&lt;").replace('>', "&gt;").replace('"', "&quot;")
}

/// Whatever it is given as text stays text.
#[derive(Default)]
pub(super) struct Page {
    body: String,
    figures: usize,
}

impl Page {
    /// `tag` may have attributes.
    pub(super) fn text(&mut self, tag: &'static str, text: &str) {
        self.body += &format!("<{tag}>{}</{}>\n", escape(text), tag.split(' ').next().unwrap_or(tag));
    }

    pub(super) fn table(&mut self, table: &Table) {
        let row = |tag: &str, cells: &mut dyn Iterator<Item = &str>| {
            let class = |column| if column < table.labels { " class=\"label\"" } else { "" };
            let cells =
                cells.enumerate().map(|(column, cell)| format!("<{tag}{}>{}</{tag}>", class(column), escape(cell)));
            format!("<tr>{}</tr>\n", cells.collect::<String>())
        };
        let rows: String = table.rows.iter().map(|cells| row("td", &mut cells.iter().map(String::as_str))).collect();
        if !rows.is_empty() {
            let header = row("th", &mut table.header.iter().copied());
            self.body += &format!("<div class=\"scrolls\"><table>\n{header}{rows}</table></div>\n");
        }
    }

    pub(super) fn figure(&mut self, caption: &str, svg: io::Result<String>) -> io::Result<()> {
        let (svg, caption) = (svg?, escape(caption));
        let encode = |byte: u8| match byte {
            b'"' | b'#' | b'%' | b'&' | b'<' | b'>' | ..b' ' | 0x7F.. => format!("%{byte:02X}"),
            _ => char::from(byte).into(),
        };
        self.figures += 1;
        let (number, data) = (self.figures, svg.bytes().map(encode).collect::<String>());
        let link = format!("<a download=\"figure-{number}.svg\" href=\"data:image/svg+xml,{data}\">Save as SVG</a>");
        self.body += &format!("<figure><figcaption>Figure {number}. {caption}{link}</figcaption>\n{svg}</figure>\n");
        Ok(())
    }

    pub(super) fn finish(self) -> String {
        format!(
            r#"<!DOCTYPE html>
<html lang="en">
<head>
<meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<title>Homa Fabric results</title>
<style>{STYLE}</style>
</head>
<body>
<h1>Homa Fabric results</h1>
{}</body>
</html>
"#,
            self.body
        )
    }
}
