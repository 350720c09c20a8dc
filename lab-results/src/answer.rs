//! The verdicts in plain sentences, with what qualifies them. The terminal and the report show the same.

use serde::Serialize;

use crate::comparison::Comparison;
use crate::metric::Metric;
use crate::name::Transport;
use crate::race::Results;
use crate::run::Run;
use crate::statistics::rounded;
use crate::text::three_digits;
use crate::verdict::{Lead, Outcome, Standing, Verdict, judged_figures};

/// If two transports tie although their ratio is above this, the verdict suggests a longer run or more seeds.
const WORTH_SETTLING: f64 = 1.25;
/// If Homa's goodput is below this share of a rival's, the verdict says so.
const FULL_GOODPUT: f64 = 0.97;

/// What a race or a sweep comes to.
#[doc(hidden)]
pub struct Answer {
    /// How Homa did overall, if it had a rival.
    pub summary: Option<String>,
    /// Each case's name, which may be empty, and a sentence for each of its figures.
    pub cases: Vec<(String, Vec<String>)>,
    pub caveats: Vec<String>,
}

/// As in `a, b and c`.
fn listed(items: &[String]) -> String {
    match items {
        [others @ .., last] if !others.is_empty() => format!("{} and {last}", others.join(", ")),
        _ => items.concat(),
    }
}

fn push_new<T: PartialEq>(list: &mut Vec<T>, item: T) {
    if !list.contains(&item) {
        list.push(item);
    }
}

impl Verdict {
    /// As in `1.50x (1.40x to 1.62x over 3 seeds)`.
    fn times(&self, lead: Lead) -> String {
        let range = lead.range.map(|range| range.map(three_digits));
        let range = range.map(|[least, most]| format!(" ({least}x to {most}x over {} seeds)", self.seeds));
        format!("{}x{}", three_digits(lead.ratio), range.unwrap_or_default())
    }

    fn podium(&self) -> String {
        let (best, value) = (self.best.label(), (self.metric.show)(self.value));
        match self.runner_up.map(|(transport, lead)| (transport.label(), lead)) {
            _ if self.value.is_infinite() => "no transport has a figure, because messages failed.".into(),
            None => format!("only {best} has a figure, {value}."),
            Some((second, lead)) if lead.ratio.is_infinite() => {
                format!("{best} is best, at {value}. {second} and any others have none, because messages failed.")
            }
            Some((second, lead)) if lead.is_tie => {
                let (theirs, times) = ((self.metric.show)(self.value * lead.ratio), self.times(lead));
                let cure =
                    if lead.ratio > WORTH_SETTLING { " A longer run or more seeds could settle it." } else { "" };
                format!("a tie. {best} has {value} and {second} {theirs}, and {times} is within the noise.{cure}")
            }
            Some((second, lead)) => format!("{best} is best, at {value}. {second} takes {} as long.", self.times(lead)),
        }
    }

    /// Where Homa stands, unless the podium has said so.
    fn homas_place(&self) -> Option<String> {
        let Standing { outcome, rival, lead } = self.homa.filter(|_| self.value.is_finite())?;
        let podium = [Some(self.best), self.runner_up.map(|(transport, _)| transport)];
        let is_said = podium.contains(&Some(Transport::Homa)) && podium.contains(&Some(rival));
        let rival = rival.label();
        Some(match outcome {
            Outcome::Loses if is_said => "So Homa loses.".into(),
            _ if is_said => return None,
            Outcome::Loses if lead.ratio.is_infinite() => "Homa loses: its messages failed.".into(),
            Outcome::Loses => format!("Homa loses: it takes {} as long as {rival}.", self.times(lead)),
            Outcome::Ties => format!("Homa ties with its best rival, {rival}."),
            Outcome::Wins if lead.ratio.is_infinite() => "Messages failed with each of Homa's rivals.".into(),
            Outcome::Wins => format!("Homa's best rival, {rival}, takes {} as long as Homa.", self.times(lead)),
        })
    }

    fn sentence(&self) -> String {
        let mut parts = vec![format!("{}, {}: {}", self.traffic, self.metric.title, self.podium())];
        parts.extend(self.homas_place());
        if self.too_few_samples {
            parts.push("This rests on too few samples.".into());
        }
        parts.join(" ")
    }
}

/// Races that differ only in their seeds.
struct Case<'a> {
    name: &'a str,
    races: &'a [Results],
    verdicts: Vec<Verdict>,
}

impl<'a> Case<'a> {
    fn new(name: &'a str, races: &'a [Results]) -> Self {
        Self { name, races, verdicts: Verdict::all(races) }
    }

    fn runs(&self) -> impl Iterator<Item = &'a Run> + use<'a> {
        self.races.iter().flat_map(|race| &race.runs)
    }

    fn in_brackets(&self) -> String {
        if self.name.is_empty() { String::new() } else { format!(" ({})", self.name) }
    }

    fn sentences(&self) -> Vec<String> {
        let sentence = |(traffic, metric): (&str, &Metric)| {
            let verdict = self.verdicts.iter().find(|it| it.traffic == traffic && it.metric.name == metric.name);
            verdict.map_or_else(|| format!("{traffic}, {}: no run is valid for it.", metric.title), Verdict::sentence)
        };
        judged_figures(self.races).into_iter().map(sentence).collect()
    }
}

fn summary(cases: &[Case<'_>]) -> Option<String> {
    let standings =
        || cases.iter().flat_map(|case| case.verdicts.iter().filter_map(move |it| Some((case, it, it.homa?))));
    let [wins, ties, losses] = [Outcome::Wins, Outcome::Ties, Outcome::Loses]
        .map(|outcome| standings().filter(|(.., standing)| standing.outcome == outcome).count());
    let mut text = format!("Against the best rival on each figure, Homa wins {wins}, ties {ties} and loses {losses}.");
    let lost = standings().filter(|(.., standing)| standing.outcome == Outcome::Loses);
    if let Some((case, verdict, worst)) = lost.max_by(|a, b| a.2.lead.ratio.total_cmp(&b.2.lead.ratio)) {
        let place = case.in_brackets();
        let by = match worst.lead.ratio.is_finite() {
            true => format!("{}x behind {}", three_digits(worst.lead.ratio), worst.rival.label()),
            false => "where its messages failed".into(),
        };
        text += &format!(" It does worst on the {} of {}{place}, {by}.", verdict.metric.title, verdict.traffic);
    }
    standings().next().map(|_| text)
}

fn noise(cases: &[Case<'_>]) -> Option<String> {
    let has_one_seed = cases.iter().flat_map(|case| &case.verdicts).any(|it| it.seeds == 1 && it.runner_up.is_some());
    has_one_seed.then(|| {
        "One seed cannot show how much other arrivals would move a figure. To see that, sweep over several seeds."
            .into()
    })
}

/// A failed message ranks as slowest, so a transport can win a median while it loses messages.
fn failures(cases: &[Case<'_>]) -> Option<String> {
    let mut totals: Vec<(Transport, usize, usize)> = Vec::new();
    for run in cases.iter().flat_map(Case::runs) {
        let place = totals.iter().position(|(transport, ..)| *transport == run.transport).unwrap_or_else(|| {
            totals.push((run.transport, 0, 0));
            totals.len() - 1
        });
        let (_, failed, sent) = &mut totals[place];
        for entry in &run.traffic {
            (*failed, *sent) = (failed.saturating_add(entry.failed), sent.saturating_add(entry.sent));
        }
    }
    let lossy = totals.iter().filter(|(_, failed, _)| *failed > 0);
    let lossy = Vec::from_iter(lossy.map(|(name, failed, sent)| format!("{failed} of {sent} with {}", name.label())));
    (!lossy.is_empty()).then(|| format!("Messages failed: {}.", listed(&lossy)))
}

/// A verdict is about time, which a transport can buy with goodput. This names the entry where Homa pays most.
fn goodput(cases: &[Case<'_>]) -> Option<String> {
    let mut shares = Vec::new();
    for case in cases {
        for entry in case.runs().take(1).flat_map(|run| &run.traffic) {
            let mean = |transport: Transport| {
                let runs = case.runs().filter(|run| run.transport == transport);
                let own = runs.filter_map(|run| Some((run, run.traffic.iter().find(|it| it.name == entry.name)?)));
                Some(Metric::GOODPUT.over(own).estimate?.mean)
            };
            let rivals = case.races[0].runs.iter().map(|run| run.transport).filter(|transport| !transport.is_homa());
            for rival in rivals {
                shares.extend(
                    mean(Transport::Homa).zip(mean(rival)).map(|(own, theirs)| (own / theirs, case, entry, rival)),
                );
            }
        }
    }
    let low = shares.into_iter().filter(|(share, ..)| *share < FULL_GOODPUT);
    let (share, case, entry, rival) = low.min_by(|a, b| a.0.total_cmp(&b.0))?;
    let (percent, rival) = (100.0 * (1.0 - share), rival.label());
    Some(format!("Homa has {percent:.0}% less goodput than {rival} on {}{}.", entry.name, case.in_brackets()))
}

/// What the fabric did for a transport that a verdict names, and not for all the others.
fn favours(cases: &[Case<'_>]) -> Vec<String> {
    let mut favoured: Vec<(Transport, Vec<String>)> = Vec::new();
    for case in cases {
        let named = Vec::from_iter(case.verdicts.iter().flat_map(Verdict::named));
        let runs = &case.races[0].runs;
        for run in runs.iter().filter(|run| named.contains(&run.transport)) {
            for help in run.special_help(runs) {
                match favoured.iter_mut().find(|(transport, _)| *transport == run.transport) {
                    Some((_, helps)) => push_new(helps, help.into()),
                    None => favoured.push((run.transport, vec![help.into()])),
                }
            }
        }
    }
    let sentence = |(transport, helps): (Transport, Vec<String>)| {
        format!("The fabric did more for {} than for some others: {}.", transport.label(), helps.join("; "))
    };
    favoured.into_iter().map(sentence).collect()
}

fn tuning(cases: &[Case<'_>]) -> Vec<String> {
    let (mut own, mut defaults, mut is_unknown) = (Vec::new(), Vec::new(), false);
    for race in cases.iter().map(|case| &case.races[0]) {
        for rival in race.runs.iter().map(|run| run.transport).filter(|transport| !transport.is_homa()) {
            match &race.own_settings {
                Some(tuned) => push_new(if tuned.contains(&rival) { &mut own } else { &mut defaults }, rival.label()),
                None => is_unknown = true,
            }
        }
    }
    let (some_cases, all_cases): (Vec<_>, Vec<_>) = own.iter().cloned().partition(|name| defaults.contains(name));
    defaults.retain(|name| !own.contains(name));
    let sentences = [
        (defaults, "Not tuned for this traffic, with the defaults that follow from the path"),
        (all_cases, "With settings from the experiment, in place of the defaults"),
        (some_cases, "With settings from the experiment in some cases, and the defaults in others"),
    ];
    let sentences = sentences.into_iter().filter(|(names, _)| !names.is_empty());
    let mut sentences = Vec::from_iter(sentences.map(|(names, what)| format!("{what}: {}.", listed(&names))));
    if is_unknown {
        sentences.push("Results of an earlier release do not say whether the rivals were tuned.".into());
    }
    sentences
}

impl Answer {
    fn of(cases: &[Case<'_>], faults: Vec<String>) -> Self {
        let mut caveats = faults;
        caveats.extend(failures(cases));
        caveats.extend(goodput(cases));
        caveats.extend(tuning(cases));
        caveats.extend(favours(cases));
        caveats.extend(noise(cases));
        let sentences = cases.iter().map(|case| (case.name.to_owned(), case.sentences()));
        Self { summary: summary(cases), cases: sentences.collect(), caveats }
    }
}

impl Serialize for Verdict {
    fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let lead = self.runner_up.map(|(_, lead)| lead);
        // JSON has `null` for an infinite ratio.
        let homa = self.homa.map(|Standing { outcome, rival, lead }| {
            serde_json::json!({ "outcome": outcome, "rival": rival, "ratio": rounded(lead.ratio) })
        });
        let fields = serde_json::json!({
            "traffic": self.traffic,
            "figure": self.metric.name,
            "best": self.best,
            "runner_up": self.runner_up.map(|(transport, _)| transport),
            "ratio": lead.map(|lead| rounded(lead.ratio)),
            "tie": lead.is_some_and(|lead| lead.is_tie),
            "too_few_samples": self.too_few_samples,
            "homa": homa,
            "text": self.sentence(),
        });
        fields.serialize(serializer)
    }
}

impl Results {
    /// What `results.json` holds: these results, and the verdicts that follow from them.
    #[doc(hidden)]
    pub fn with_verdicts(&self) -> impl Serialize {
        #[derive(Serialize)]
        struct Stored<'a> {
            #[serde(flatten)]
            results: &'a Results,
            verdict: Vec<Verdict>,
        }
        Stored { results: self, verdict: Verdict::all(std::slice::from_ref(self)) }
    }

    #[doc(hidden)]
    pub fn answer(&self) -> Answer {
        Answer::of(&[Case::new("", std::slice::from_ref(self))], self.faults())
    }
}

impl Comparison {
    #[doc(hidden)]
    pub fn answer(&self) -> Answer {
        let cases = Vec::from_iter(self.groups.iter().map(|group| Case::new(&group.name, &group.races)));
        Answer::of(&cases, self.faults())
    }
}
