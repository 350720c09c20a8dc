//! The keys of the `inference` pattern.

use std::sync::Arc;
use std::time::Duration;

use homafab_base::ByteSize;
use homafab_base::settings::{SettingError, within};
use homafab_base::units::Span;
use homafab_workload::{HostSet, Pattern, Site, Transfer};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::bounds::Bounds;
use crate::files::{Files, extension};
use crate::graph::HOUR;
use crate::lines::Lines;
use crate::requests::{self, MAX_REQUESTS, MAX_TOKENS};
use crate::serving::{Model, Serving};
use crate::shelf::{Recording, Shelf};

/// The tokens that one GPU prefills in a second: 70 billion parameters at about 400 TFLOPS.
const PREFILL_RATE: f64 = 3_000.0;

#[derive(Clone, Copy, Debug, Deserialize, Serialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
enum Format {
    Mooncake,
    Azure,
}

/// An inference service whose prefill and decode run on different GPUs. The defaults are those of Llama 3 70B.
#[derive(Clone, Debug, Deserialize, Serialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct InferenceSettings {
    /// The requests, relative to the experiment. Without it they are drawn from the seed.
    #[serde(skip_serializing_if = "Option::is_none")]
    file: Option<String>,
    /// The default goes by the file's extension.
    #[serde(skip_serializing_if = "Option::is_none")]
    format: Option<Format>,
    /// Divides the times at which requests arrive. The default is 1.
    speed: Option<f64>,
    /// How many requests are drawn, or read from the start of the file.
    #[serde(skip_serializing_if = "Option::is_none")]
    requests: Option<u32>,
    /// Without a file: how many arrive in a second.
    #[serde(skip_serializing_if = "Option::is_none")]
    request_rate: Option<f64>,
    /// Without a file: the median length of a prompt. The default is 1000.
    #[serde(skip_serializing_if = "Option::is_none")]
    prompt_tokens: Option<u32>,
    /// Without a file: the median length of an answer. The default is 100.
    #[serde(skip_serializing_if = "Option::is_none")]
    output_tokens: Option<u32>,
    /// The hosts that prefill: a range, a list of ranges, or a count. The default is the first half of `hosts`.
    #[serde(skip_serializing_if = "Option::is_none")]
    prefill: Option<HostSet>,
    /// The hosts that decode. The default is the rest.
    #[serde(skip_serializing_if = "Option::is_none")]
    decode: Option<HostSet>,
    /// How many neighbouring GPUs make one instance of the model. The default is 1.
    tensor_parallel: Option<u32>,
    /// The size of one token's KV cache, over all layers. The default is 320KiB.
    kv_bytes_per_token: Option<ByteSize>,
    /// How many layers the model has. The default is 80.
    layers: Option<u32>,
    /// How many tokens an instance prefills in a second. The default is 3000 for each of its GPUs.
    prefill_rate: Option<f64>,
    /// How long a decoder computes for each token. The default is 20ms.
    token_time: Option<Span>,
    /// What it then sends to another instance, and gets back. The default is 16KiB.
    token_bytes: Option<ByteSize>,
}

impl InferenceSettings {
    /// Fills in the defaults, and reads or draws the requests.
    pub fn build(&mut self, site: &mut Site, shelf: &mut Shelf) -> Result<Box<dyn Pattern>, SettingError> {
        let model = self.model(site)?;
        let bounds = Bounds::new(site, &mut self.speed)?;
        self.requests.map(|count| within("requests", count, 1..=MAX_REQUESTS)).transpose()?;
        let (recording, span) = match self.file.clone() {
            Some(file) => self.read(&file, bounds, shelf)?,
            None => self.draw(bounds, site)?,
        };
        let longest = recording.requests.iter().map(|request| request.prompt).max().unwrap_or(0);
        if model.layer_bytes(longest) > Transfer::LONGEST {
            let problem = format!("a prompt of {longest} tokens would send over 1 TiB in one layer");
            return Err(SettingError::at("kv_bytes_per_token", problem));
        }
        Ok(Box::new(Serving::new(&recording.requests, model, span)))
    }

    /// Gives the entry its prefill hosts and then its decode hosts. Returns how many are the former.
    fn place(&self, site: &mut Site, gpus: u32) -> Result<u32, SettingError> {
        match (&self.prefill, &self.decode, site.assigned()) {
            (None, None, _) => Ok(site.hosts() / gpus / 2 * gpus),
            (Some(prefill), Some(decode), None) => {
                let (prefill, decode) = (site.take("prefill", prefill)?, site.take("decode", decode)?);
                if let Some(both) = decode.iter().find(|host| prefill.contains(host)) {
                    return Err(SettingError::at(
                        "decode",
                        format!("{both} is under `prefill` too: a host does one or the other"),
                    ));
                }
                site.assign(Some([&prefill[..], &decode].concat()));
                Ok(prefill.len() as u32)
            }
            _ => {
                Err(SettingError::new("give both `prefill` and `decode`, or else `hosts`, whose halves they then are"))
            }
        }
    }

    fn model(&mut self, site: &mut Site) -> Result<Model, SettingError> {
        let gpus = within("tensor_parallel", *self.tensor_parallel.get_or_insert(1), 1..=1_024)?;
        let prefill = self.place(site, gpus)?;
        let decode = site.hosts() - prefill;
        if [prefill, decode].iter().any(|hosts| *hosts == 0 || !hosts.is_multiple_of(gpus)) {
            let problem =
                format!("instances of {gpus} GPUs must fill both the {prefill} prefill and the {decode} decode hosts");
            return Err(SettingError::at("tensor_parallel", problem));
        }
        let size = |key, given: &mut Option<ByteSize>, usual| {
            within(key, *given.get_or_insert(ByteSize(usual)), ByteSize(1)..=ByteSize(64 << 20)).map(|size| size.0)
        };
        let token_time = *self.token_time.get_or_insert(Span(Duration::from_millis(20)));
        Ok(Model {
            gpus,
            prefillers: prefill / gpus,
            decoders: decode / gpus,
            kv_bytes_per_token: size("kv_bytes_per_token", &mut self.kv_bytes_per_token, 320 << 10)?,
            layers: within("layers", *self.layers.get_or_insert(80), 1..=1_000)?,
            prefill_rate: within(
                "prefill_rate",
                *self.prefill_rate.get_or_insert(PREFILL_RATE * f64::from(gpus)),
                1.0..=1e12,
            )?,
            token_time: within("token_time", token_time, Span::default()..=Span(Duration::from_secs(10)))?.0,
            token_bytes: size("token_bytes", &mut self.token_bytes, 16 << 10)?,
        })
    }

    /// The file's requests, and the time within which they arrive.
    fn read(
        &mut self,
        file: &str,
        bounds: Bounds,
        shelf: &mut Shelf,
    ) -> Result<(Arc<Recording>, Duration), SettingError> {
        if self.request_rate.is_some() || self.prompt_tokens.is_some() || self.output_tokens.is_some() {
            let problem = "the file has its own requests: remove `request_rate`, `prompt_tokens` and `output_tokens`";
            return Err(SettingError::at("file", problem));
        }
        let format = match (self.format, &*extension(file)) {
            (Some(format), _) => format,
            (None, "jsonl" | "json" | "ndjson") => Format::Mooncake,
            (None, "csv" | "tsv") => Format::Azure,
            _ => {
                return Err(SettingError::at(
                    "file",
                    "its extension does not say what it holds: set `format` to mooncake or azure",
                ));
            }
        };
        let (format, limit) = (*self.format.insert(format), self.requests);
        let read = |files: &Files| {
            let reader = if matches!(format, Format::Mooncake) { requests::mooncake } else { requests::azure };
            Ok(Recording { requests: reader(Lines::new(files.open(file)?), limit, bounds)?, ..Recording::default() })
        };
        let recording = shelf.get(file, format!("{file:?} {format:?} {limit:?} {bounds:?}"), read)?;
        let last = recording.requests.last().map_or(Duration::ZERO, |request| request.arrival);
        Ok((recording, last + Duration::from_nanos(1)))
    }

    /// Requests from the seed, and the time within which they arrive.
    fn draw(&mut self, bounds: Bounds, site: &mut Site) -> Result<(Arc<Recording>, Duration), SettingError> {
        let (Some(count), Some(rate), None) = (self.requests, self.request_rate, self.format) else {
            return Err(SettingError::new("give a `file` of requests, or `requests` and `request_rate` to draw them"));
        };
        let rate = within("request_rate", rate, 0.001..=1e9)? * bounds.speed;
        let span = Duration::from_secs_f64(f64::from(count) / rate);
        if span > bounds.horizon.unwrap_or(HOUR) {
            let problem =
                format!("they arrive over {span:.1?}, which is past `duration` or the limit of an hour: ask for fewer");
            return Err(SettingError::at("requests", problem));
        }
        let prompt = within("prompt_tokens", *self.prompt_tokens.get_or_insert(1_000), 1..=MAX_TOKENS)?;
        let output = within("output_tokens", *self.output_tokens.get_or_insert(100), 1..=MAX_TOKENS)?;
        let requests = requests::synthetic(count, span, [prompt, output], &mut site.fork_rng());
        Ok((Arc::new(Recording { requests, ..Recording::default() }), span.max(Duration::from_nanos(1))))
    }
}
