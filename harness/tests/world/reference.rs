//! Keeps the generated parts of the docs current. `UPDATE_DOCS=1` rewrites them.

use std::collections::BTreeMap;
use std::fmt::Write;

use grantlab::preset::BuiltIn;
use grantlab::world::{Config, Template};
use serde_json::Value;

const MARKER: &str = "<!-- The rest is generated: UPDATE_DOCS=1 cargo test --test world reference -->\n";

pub fn check(page: &str, generated: &str) {
    let path = format!("{}/../docs/{page}", env!("CARGO_MANIFEST_DIR"));
    let text = std::fs::read_to_string(&path).unwrap().replace("\r\n", "\n");
    let (written, old) = text.split_once(MARKER).unwrap();
    if std::env::var_os("UPDATE_DOCS").is_some() {
        std::fs::write(path, [written, MARKER, generated].concat()).unwrap();
    } else {
        assert!(old == generated, "docs/{page} is out of date; run this test with UPDATE_DOCS=1");
    }
}

#[test]
fn the_table_of_vendors_and_quirks_is_current() {
    let mut page = "\n## Measured servers\n\n| Name | Measured at |\n|---|---|\n".to_owned();
    let mut modelled =
        "\n## Modelled vendors\n\n| Name | Models public reports of | Made of |\n|---|---|---|\n".to_owned();
    let mut areas = BTreeMap::<_, String>::new();
    for built_in in BuiltIn::all() {
        let (name, preset) = (built_in.name, built_in.preset().unwrap());
        if preset.measured.is_some() {
            writeln!(page, "| `{name}` | {} |", preset.description).unwrap();
            continue;
        }
        let Some(area) = built_in.area else {
            let subject = preset.description.trim_start_matches("Models public reports of ").trim_end_matches('.');
            writeln!(modelled, "| `{name}` | {subject} | `{}` |", preset.include.join("`, `")).unwrap();
            continue;
        };
        let links: String = (1..).zip(&preset.sources).map(|(n, url)| format!(" [[{n}]]({url})")).collect();
        let (seen, row) = (preset.seen_at.join(", "), areas.entry(area).or_default());
        writeln!(row, "| `{name}` | {} | {} | {seen}{links} |", preset.description, preset.advice).unwrap();
    }
    page += &modelled;
    for (area, rows) in areas {
        write!(
            page,
            "\n## Quirks: {area}\n\n| Name | The server | A good client | Reported of |\n|---|---|---|---|\n{rows}"
        )
        .unwrap();
    }
    check("vendors.md", &page);
}

#[test]
fn the_reference_of_keys_is_current() {
    let schema = schemars::schema_for!(Config).to_value();
    let mut page = "\n## Placeholders\n\n| Placeholder | Stands for |\n|---|---|\n".to_owned();
    for (name, meaning) in Template::PLACEHOLDERS {
        writeln!(page, "| `{{{name}}}` | {meaning} |").unwrap();
    }
    let mut keys = Keys { schema: &schema, page, described: Vec::new() };
    keys.tables_in(&schema, "");
    check("world.md", &keys.page);
}

struct Keys<'a> {
    schema: &'a Value,
    page: String,
    /// The types whose values have been explained, each with the key that did it.
    described: Vec<(&'a Value, String)>,
}

impl<'a> Keys<'a> {
    fn tables_in(&mut self, parent: &'a Value, prefix: &str) {
        for (name, property) in parent["properties"].as_object().unwrap() {
            let table = self.named_type(property);
            let Some(properties) = table["properties"].as_object() else { continue };
            let about = words(if prefix.is_empty() { table } else { property });
            write!(self.page, "\n## `{prefix}{name}`\n\n{about}\n\n| Key | Default | Meaning |\n|---|---|---|\n")
                .unwrap();
            for (key, property) in properties {
                let values = self.values(property, format!("{prefix}{name}.{key}"));
                writeln!(self.page, "| `{key}` | {} | {}{values} |", default(property), words(property)).unwrap();
            }
            self.tables_in(table, &format!("{prefix}{name}."));
        }
    }

    fn values(&mut self, property: &'a Value, key: String) -> String {
        let named = self.named_type(property);
        let variants = named["oneOf"].as_array().into_iter().flatten();
        let values: String =
            variants.filter_map(|it| Some(format!("<br>`{}`: {}", it["const"].as_str()?, words(it)))).collect();
        match self.described.iter().find(|(described, _)| *described == named) {
            Some((_, first)) if !values.is_empty() => format!(" Values: as for `{first}`."),
            _ => {
                self.described.push((named, key));
                values
            }
        }
    }

    /// Looks through lists, options and references.
    fn named_type(&self, schema: &'a Value) -> &'a Value {
        match (schema["$ref"].as_str(), schema.get("items").or(schema["anyOf"].get(0))) {
            (Some(reference), _) => self.schema.pointer(&reference[1..]).unwrap(),
            (None, Some(inner)) => self.named_type(inner),
            (None, None) => schema,
        }
    }
}

fn words(schema: &Value) -> String {
    schema["description"].as_str().unwrap_or_default().replace('\n', " ")
}

fn default(property: &Value) -> String {
    let value = toml::Value::try_from(&property["default"]).map(|value| value.to_string()).unwrap_or_default();
    let is_table = value.starts_with('{') && value.len() > 60;
    if is_table || ["", "[]", "{}", "\"\""].contains(&value.as_str()) { String::new() } else { format!("`{value}`") }
}
