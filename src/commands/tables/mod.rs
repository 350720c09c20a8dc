//! `homafab tables`

mod entries;
mod objects;
#[cfg(test)]
mod tests;
mod values;

use entries::Item;
pub(super) use entries::Key;
use homafab_p4runtime::proto::config::v1::P4Info;
use homafab_p4runtime::proto::v1 as p4;
use homafab_p4runtime::{Code, Error, Target};
use objects::Object;
use serde::Serialize;

use super::reader::ReaderArgs;
use crate::failure::{Failure, Outcome};
use crate::output;

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
enum Format {
    /// One line for each entry
    Text,
    /// An array with one object for each table
    Json,
}

#[derive(clap::Args)]
#[command(
    after_help = "Example:\n  homafab tables --target 127.0.0.1:9559\n  homafab tables --target 127.0.0.1:9559 cutoffs queue_marks"
)]
pub(crate) struct Args {
    /// Only these tables, counters, registers and so on [default: all but counters and registers]
    #[arg(value_name = "NAME")]
    names: Vec<String>,
    /// Counters and registers too
    #[arg(long, conflicts_with = "names")]
    all: bool,
    #[command(flatten)]
    reader: ReaderArgs,
    #[arg(long, value_enum, default_value_t = Format::Text)]
    format: Format,
}

/// What one object holds.
#[derive(Serialize)]
struct Listing<'a> {
    kind: &'static str,
    name: &'a str,
    entries: Vec<Item>,
    /// The switch's answer to a query that it refused.
    #[serde(skip_serializing_if = "Option::is_none")]
    error: Option<String>,
    /// Whether that is a fault. A kind of object that the server does not implement is none.
    #[serde(skip)]
    has_failed: bool,
}

impl Listing<'_> {
    fn lines(&self) -> Vec<String> {
        let mut lines = vec![format!("{} {}", self.kind, self.name)];
        lines.extend(self.entries.iter().map(|entry| format!("  {entry}")));
        match &self.error {
            Some(error) => lines.push(format!("  not read: {error}")),
            None if self.entries.is_empty() => lines.push("  empty".into()),
            None => {}
        }
        lines
    }
}

/// Only a broken connection ends the reading. After a refusal, the rest is still worth seeing.
fn read<'a>(switch: &mut impl Target, p4info: &P4Info, object: &Object<'a>) -> Result<Listing<'a>, Error> {
    let (mut found, mut error, mut has_failed) = (Vec::new(), None, false);
    for query in object.queries(p4info) {
        match switch.read(vec![p4::Entity { entity: Some(query) }]) {
            Ok(entities) => found.extend(entities.into_iter().filter_map(|found| found.entity)),
            // The answer for a digest that has not been turned on.
            Err(Error::Refused(status)) if status.code() == Code::NotFound && object.kind() == "digest" => {}
            Err(Error::Refused(status)) => {
                has_failed |= status.code() != Code::Unimplemented;
                error = Some(Error::Refused(status).to_string());
            }
            Err(error) => return Err(error),
        }
    }
    Ok(Listing { kind: object.kind(), name: object.name, entries: object.items(p4info, found), error, has_failed })
}

fn choose<'a>(p4info: &'a P4Info, args: &Args) -> Outcome<Vec<Object<'a>>> {
    let mut objects = objects::all(p4info);
    let is_called = |object: &Object<'_>, name: &String| object.name == name || object.alias == name;
    if let Some(name) = args.names.iter().find(|name| !objects.iter().any(|object| is_called(object, name))) {
        let known = objects.iter().map(|object| object.name).collect::<Vec<_>>().join(", ");
        return Err(Failure::bad_input(format!("the P4 program has nothing called {name:?}; it has {known}")));
    }
    objects.retain(|object| match args.names.as_slice() {
        [] => args.all || object.is_configuration(),
        names => names.iter().any(|name| is_called(object, name)),
    });
    Ok(objects)
}

pub(crate) fn run(args: &Args) -> Outcome {
    let mut switch = args.reader.connect()?;
    let p4info = args.reader.program(&mut switch)?;
    let listings: Result<Vec<_>, _> =
        choose(&p4info, args)?.iter().map(|object| read(&mut switch, &p4info, object)).collect();
    let listings = listings.map_err(|error| args.reader.failure(&error))?;
    match args.format {
        Format::Json => output::json(&listings)?,
        // A name or a string in an entry must not pass for a line of its own.
        Format::Text => {
            listings.iter().flat_map(Listing::lines).try_for_each(|line| output::line(line.replace('\n', "\\n")))?;
        }
    }
    let was_asked_for = !args.names.is_empty();
    match listings.iter().find(|listing| listing.has_failed || was_asked_for && listing.error.is_some()) {
        Some(Listing { name, error: Some(error), .. }) => {
            Err(Failure::failed(format!("{}: cannot read {name}: {error}", args.reader.target)))
        }
        _ => Ok(()),
    }
}
