//! The three questions that a reader brings to a report.

use crate::summary::Tally;
use crate::text::{counted, some_of};
use crate::{Case, Remark, Report, Verdict};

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

    /// What the client does in spite of each guarantee that it breaks.
    pub(crate) fn broken_guarantees(&self) -> Vec<&'static str> {
        let broken = [FENCE, PIN].into_iter().filter(|guarantee| guarantee.answer(self).verdict == Verdict::Fail);
        broken.map(|guarantee| guarantee.in_short).collect()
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
        for word in [FAILS, UNCLEAR, Remark::NeedsSetting.words(), Remark::RefusesSafely.words(), LACKS_FEATURE] {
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
    /// A case also passes when the client rightly refuses or needs a setting.
    pub fn works(&self) -> bool {
        self.case.verdict == Verdict::Pass && self.case.remark.is_none()
    }

    pub fn word(&self) -> &'static str {
        match (self.case.verdict, self.case.remark) {
            (Verdict::Pass, None) => "works",
            (Verdict::Pass, Some(remark)) => remark.words(),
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

/// A promise that one area's rules make together. Breaking one that is not decisive only qualifies the answer.
struct Guarantee {
    question: &'static str,
    area: &'static str,
    /// Whether it is tested only by holding one process's refresh while another calls.
    needs_hold: bool,
    kept: &'static str,
    broken: &'static str,
    in_short: &'static str,
}

impl Guarantee {
    fn answer(&self, report: &Report) -> Answer {
        let mut rules = report.judged_rules();
        rules.retain(|id, _| id.split('.').next() == Some(self.area));
        let is_decisive = |id: &str| report.rule(id).is_some_and(|rule| rule.decisive);
        let tally: Tally = rules.values().map(|rule| rule.verdict).collect();
        let decisive: Tally = rules.values().filter(|rule| is_decisive(rule.id)).map(|rule| rule.verdict).collect();
        let mut broken: Vec<_> = rules.values().filter(|rule| rule.verdict == Verdict::Fail).collect();
        let is_symptom =
            |id: &str, case: &Case| case.findings.iter().any(|it| it.rule == id && it.symptom_of.is_some());
        broken.sort_by_key(|rule| (!is_decisive(rule.id), rule.broken_in.iter().any(|case| is_symptom(rule.id, case))));
        let broken = some_of(broken.iter().map(|rule| rule.id), tally.failed as usize);
        let unclear = report.areas().get(self.area).map_or(0, |cases| cases.inconclusive);

        let hold = report.longest_hold.filter(|seconds| self.needs_hold && *seconds > 0.0);
        let hold = hold.map(|seconds| format!(" The longest hold that it survived was {seconds:.1} s."));
        let held =
            format!("{} of {} held.{}", tally.passed, counted(tally.applicable(), "rule"), hold.unwrap_or_default());
        let tested = decisive.verdict() == Verdict::Pass && decisive.not_applicable == 0;
        let (verdict, word, detail) = if decisive.failed > 0 {
            (Verdict::Fail, "No", format!("{} It breaks {broken}. {held}", self.broken))
        } else if tally.failed > 0 {
            (Verdict::Inconclusive, "Not fully", format!("It breaks {broken}. {held}"))
        } else if unclear > 0 {
            (Verdict::Inconclusive, "Unknown", format!("Inconclusive in {}. {held}", counted(unclear, "case")))
        } else if !tested || self.needs_hold && report.longest_hold.is_none() {
            return Answer::untested(self.question, "This run did not put it to the test.".to_owned());
        } else if tally.inconclusive > 0 || report.left_out.iter().any(|left_out| !left_out.by_default) {
            (Verdict::Pass, "Yes, so far", format!("{} {held} A full run tries more.", self.kept))
        } else {
            (Verdict::Pass, "Yes", format!("{} {held}", self.kept))
        };
        Answer { question: self.question, verdict, word: word.to_owned(), detail }
    }
}

const FENCE: Guarantee = Guarantee {
    question: "Is it safe to run twice?",
    area: "fence",
    needs_hold: true,
    kept: "Processes that shared a login never replayed a refresh token.",
    broken: "Processes that share a login can lose it.",
    in_short: "it can lose its grant",
};

const PIN: Guarantee = Guarantee {
    question: "Is its token pinned?",
    area: "issuer",
    needs_hold: false,
    kept: "Refresh tokens went only to the server that issued them.",
    broken: "It sent a refresh token to a server that did not issue it.",
    in_short: "it leaks its refresh token",
};

const FAILS: &str = "fails";
const UNCLEAR: &str = "inconclusive";
const LACKS_FEATURE: &str = "not applicable";
