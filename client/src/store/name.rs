//! From a server's name to the stem of its files.

use icu_properties::CodePointMapData;
use icu_properties::props::{GeneralCategory, GeneralCategoryGroup};

/// Hermes' rule, exactly, since both programs must arrive at the same lock file.
pub(crate) fn file_stem(name: &str) -> String {
    // `char::is_alphanumeric` would also keep some combining marks.
    let kept = GeneralCategoryGroup::Letter.union(GeneralCategoryGroup::Number);
    let is_kept = |c: char| c == '-' || kept.contains(CodePointMapData::<GeneralCategory>::new().get(c));
    let replaced: String = name.chars().map(|c| if is_kept(c) { c } else { '_' }).collect();
    match replaced.trim_matches('_') {
        "" => "default".to_owned(),
        stem => stem.chars().take(128).collect(),
    }
}
