//! The three questions that a reader brings to a report.

use crate::summary::Tally;
use crate::text::{counted, some_of};
use crate::{Case, Report, Verdict};

/// One question, answered no more firmly than the run allows.
pub(crate) struct Answer {
    pub question: &'static str,
    pub verdict: Verdict,
    pub word: String,
    pub detail: String,
}

/// How the client fared with one vendor's preset.
pub(crate) struct Vendor<'a> {
    pub name: &'a str,
    pub case: &'a Case,
}

impl Report {
    pub(crate) fn answers(&self) -> [Answer; 3] {
        [FENCE.answer(self), PIN.answer(self), self.vendor_answer()]
    }

    pub(crate) fn vendors(&self) -> Vec<Vendor<'_>> {
        self.cases.iter().filter_map(Case::vendor).collect()
    }

    fn vendor_answer(&self) -> Answer {
        let question = "Which vendors does it work with?";
        let vendors = self.vendors();
        if vendors.is_empty() {
            return Answer::untested(question, "No vendor's preset ran.".to_owned());
        }
        let tally: Tally = vendors.iter().map(|vendor| vendor.case.verdict).collect();
        let working = vendors.iter().filter(|vendor| vendor.works()).count();
        let mut detail = Vec::new();
        for word in [FAILS, UNCLEAR, NEEDS_SETTING, REFUSES, CAVEAT, LACKS_FEATURE] {
            let names: Vec<_> =
                vendors.iter().filter(|vendor| vendor.word() == word).map(|vendor| vendor.name).collect();
            if !names.is_empty() {
                detail.push(format!("{}{}: {}.", word[..1].to_uppercase(), &word[1..], some_of(&names, names.len())));
            }
        }
        let detail = if detail.is_empty() { "Every preset works as it is.".to_owned() } else { detail.join(" ") };
        Answer { question, verdict: tally.verdict(), word: format!("{working} of {}", vendors.len()), detail }
    }
}

impl Answer {
    fn untested(question: &'static str, detail: String) -> Self {
        Self { question, verdict: Verdict::NotApplicable, word: "Not tested".to_owned(), detail }
    }
}

impl Case {
    pub(crate) fn vendor(&self) -> Option<Vendor<'_>> {
        Some(Vendor { name: self.id.strip_prefix("vendor/")?, case: self })
    }
}

impl Vendor<'_> {
    /// A case also passes when the client rightly refuses or needs a setting, and then it gives a reason.
    pub fn works(&self) -> bool {
        self.case.verdict == Verdict::Pass && self.case.reason.is_none()
    }

    pub fn word(&self) -> &'static str {
        match (self.case.verdict, self.case.reason.as_deref()) {
            (Verdict::Pass, None) => "works",
            (Verdict::Pass, Some(reason)) if reason.starts_with("needs") => NEEDS_SETTING,
            (Verdict::Pass, Some(reason)) if reason.starts_with("refuses") => REFUSES,
            (Verdict::Pass, Some(_)) => CAVEAT,
            (Verdict::Fail, _) => FAILS,
            (Verdict::Inconclusive, _) => UNCLEAR,
            (Verdict::NotApplicable, _) => LACKS_FEATURE,
        }
    }

    /// The verdict to colour it by: a pass with a caveat is not shown as a plain success.
    pub fn tone(&self) -> Verdict {
        if self.case.verdict == Verdict::Pass && !self.works() { Verdict::Inconclusive } else { self.case.verdict }
    }
}

/// A promise that one area's rules make together.
struct Guarantee {
    question: &'static str,
    area: &'static str,
    /// The rules that decide the answer. Breaking another of the area only qualifies it.
    decisive: &'static [&'static str],
    kept: &'static str,
    broken: &'static str,
}

impl Guarantee {
    fn answer(&self, report: &Report) -> Answer {
        let mut rules = report.judged_rules();
        rules.retain(|id, _| id.split('.').next() == Some(self.area));
        let tally: Tally = rules.values().map(|rule| rule.verdict).collect();
        let mut broken: Vec<_> =
            rules.values().filter(|rule| rule.verdict == Verdict::Fail).map(|rule| rule.id).collect();
        broken.sort_by_key(|id| self.decisive.iter().position(|decisive| decisive == id).unwrap_or(usize::MAX));
        let broken = some_of(broken, tally.failed as usize);
        let decisive: Tally =
            self.decisive.iter().map(|id| rules.get(id).map_or(Verdict::Inconclusive, |rule| rule.verdict)).collect();
        let unclear = report.areas().get(self.area).map_or(0, |cases| cases.inconclusive);
        let held = format!("{} of {} held.", tally.passed, counted(tally.applicable(), "rule"));

        let (verdict, word, detail) = match decisive.verdict() {
            Verdict::Fail => (Verdict::Fail, "No", format!("{} It breaks {broken}.", self.broken)),
            _ if tally.failed > 0 => (Verdict::Inconclusive, "Not fully", format!("It breaks {broken}. {held}")),
            _ if unclear > 0 => {
                (Verdict::Inconclusive, "Unknown", format!("Inconclusive in {}. {held}", counted(unclear, "case")))
            }
            Verdict::Pass if tally.inconclusive == 0 => (Verdict::Pass, "Yes", format!("{} {held}", self.kept)),
            Verdict::Pass => {
                let rest = format!("This run did not exercise the other {}.", tally.inconclusive);
                (Verdict::Pass, "Yes, so far", format!("{} {held} {rest}", self.kept))
            }
            _ => return Answer::untested(self.question, "The situation never occurred in this run.".to_owned()),
        };
        Answer { question: self.question, verdict, word: word.to_owned(), detail }
    }
}

const FENCE: Guarantee = Guarantee {
    question: "Is it safe to run twice?",
    area: "fence",
    decisive: &["fence.no-replay", "fence.grant-survives"],
    kept: "Processes that shared a login never replayed a refresh token.",
    broken: "Processes that share a login can lose it.",
};

const PIN: Guarantee = Guarantee {
    question: "Is its token pinned?",
    area: "issuer",
    decisive: &["issuer.refresh-bound"],
    kept: "Refresh tokens went only to the server that issued them.",
    broken: "It sent a refresh token to a server that did not issue it.",
};

const FAILS: &str = "fails";
const UNCLEAR: &str = "inconclusive";
const NEEDS_SETTING: &str = "needs a setting";
const REFUSES: &str = "refuses safely";
const CAVEAT: &str = "passes with a caveat";
const LACKS_FEATURE: &str = "not applicable";
