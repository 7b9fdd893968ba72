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

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::file_stem;

    #[test]
    fn names_map_to_the_stems_that_hermes_uses() {
        let table = [
            ("My-Server_2", "My-Server_2"),
            ("a.b", "a_b"),
            ("a..b", "a__b"),
            ("../../etc/passwd", "etc_passwd"),
            ("_x_", "x"),
            ("...", "default"),
            ("caf\u{e9}", "caf\u{e9}"),
            ("cafe\u{301}", "cafe"),
            ("服务器x²", "服务器x²"),
            ("\u{939}\u{93f}\u{902}\u{926}\u{940}", "\u{939}__\u{926}"),
            (&"a".repeat(130), &"a".repeat(128)),
            (&format!("{}.b", "a".repeat(127)), &format!("{}_", "a".repeat(127))),
        ];
        for (name, stem) in table {
            assert_eq!(file_stem(name), stem, "for {name:?}");
        }
    }

    proptest! {
        #![proptest_config(crate::seeded())]

        #[test]
        fn no_name_escapes_the_directory_or_poses_as_a_suffix(name in any::<String>()) {
            let stem = file_stem(&name);
            prop_assert!(!stem.is_empty() && !stem.contains(['.', '/', '\\', ':', '\0']));
        }
    }
}
