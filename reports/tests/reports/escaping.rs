use grantlab_reports::*;
use pulldown_cmark::{Event, Options, Parser, Tag};
use serde_json::Value;

use crate::sample::*;

const HOSTILE: &str = "x<script>alert(1)</script>\"'&]]> | ![i](http://h.test/i) @team `\u{1b}]0;title\u{7}\u{1b}[2J\u{9b}\0\
    \u{202e}\u{ffff}\r\n::error::forged\n```\n# Forged\n</details><h1>";

/// A report with `HOSTILE` after every string that is not one of the model's own words.
fn hostile() -> Report {
    fn taint(value: &mut Value) {
        match value {
            Value::String(text) => text.push_str(HOSTILE),
            Value::Array(items) => items.iter_mut().for_each(taint),
            Value::Object(members) => members
                .iter_mut()
                .filter(|(key, _)| !["verdict", "standing", "level", "kind", "harm"].contains(&key.as_str()))
                .for_each(|(_, member)| taint(member)),
            _ => {}
        }
    }
    let unclear = Case { reason: Some("crashed".into()), ..replayed("vendor/one") };
    let accepted = Case { standing: Standing::Accepted, reason: Some("known".into()), ..generated(1, 1) };
    let mut report = with([
        replayed("fence/overlap"),
        Case { verdict: Verdict::Inconclusive, findings: vec![], ..unclear },
        accepted,
    ]);
    report.notes.push("note".into());
    report.warnings.push("warning".into());
    report.left_out.push(LeftOut { what: "what".into(), how: "how".into(), by_default: false });
    report.excuses.push(Situation { name: "excuse".into(), count: 1 });
    report.cases[0].flaky = Some("hung".into());
    report.target.note = Some("note".into());
    let mut json = serde_json::to_value(report).unwrap();
    taint(&mut json);
    serde_json::from_value(json).unwrap()
}

fn assert_no_controls(text: &str) {
    let is_active = |it: char| it.is_control() && it != '\n' || it == '\u{202e}' || it == '\u{ffff}';
    assert!(!text.contains(is_active), "{text:?}");
}

#[test]
fn others_text_cannot_drive_a_terminal_or_a_ci_log() {
    let reports = [passing(), hostile()];
    for text in [
        terminal::render(&reports[1]),
        history::render(&reports[1].cases[1]),
        Matrix::of(&reports).terminal(),
        Diff::between(&reports[0], &reports[1]).terminal(),
    ] {
        let colours = ["0", "1", "2", "31", "32", "33", "36"];
        let text = colours.iter().fold(text, |text, colour| text.replace(&format!("\u{1b}[{colour}m"), ""));
        assert_no_controls(&text);
        assert!(!text.lines().any(|line| line.trim_start().starts_with("::")), "{text}");
    }
}

#[test]
fn others_text_makes_no_element_in_html() {
    let reports = [passing(), hostile()];
    for page in [html::render(&reports[1]), Matrix::of(&reports).html()] {
        assert_no_controls(&page);
        assert_eq!(["<script", "<h1"].map(|tag| page.matches(tag).count()), [1, 1]);
        assert!(page.contains("alert(1)"));
    }
}

#[test]
fn others_text_makes_no_markup_link_or_mention_in_markdown() {
    let reports = [passing(), hostile()];
    for text in [
        markdown::render(&reports[1]),
        Matrix::of(&reports).markdown(),
        Diff::between(&reports[0], &reports[1]).markdown(),
    ] {
        assert_no_controls(&text);
        let mut in_block = false;
        for event in Parser::new_ext(&text, Options::all()) {
            match event {
                Event::Start(Tag::Link { .. } | Tag::Image { .. }) | Event::InlineHtml(_) => {
                    panic!("{event:?} in {text}")
                }
                Event::Start(Tag::Heading { level, .. }) => assert!(level as usize > 1, "{text}"),
                Event::Start(tag) => in_block = matches!(tag, Tag::CodeBlock(_)),
                Event::Html(html) => {
                    assert!(html.starts_with("<details><summary>") || html.trim() == "</details>", "{html}")
                }
                Event::Text(words) => assert!(in_block || !words.contains("@team"), "{words}"),
                _ => {}
            }
        }
    }
}

#[test]
fn others_text_stays_text_in_xml() {
    let xml = junit::render(&hostile());
    assert_no_controls(&xml);
    let document = roxmltree::Document::parse(&xml).unwrap();
    assert!(!document.descendants().any(|node| node.has_tag_name("script")));
    assert!(document.descendants().filter_map(|node| node.text()).any(|text| text.contains("<script>alert(1)")));
    roxmltree::Document::parse(&badge::render(&hostile())).unwrap();
}

#[test]
fn others_text_makes_no_annotation_of_its_own() {
    let annotations = github::render(&hostile());
    assert_no_controls(&annotations);
    assert_eq!(annotations.lines().count(), 4);
    for line in annotations.lines() {
        let properties = line.split("::").nth(1).unwrap();
        assert!(properties.contains(" title=grantlab ") && !properties.contains([',', ':']), "{line}");
    }
}
