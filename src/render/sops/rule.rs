//! Which values a file's `sops` block says are encrypted. Where no MAC covers the plain values, only
//! this rule shows that one was added later.

use std::rc::Rc;

use regex::Regex;

use super::{SopsError, tree::YamlNode};

/// The fields that hold a rule, of which sops takes at most one. With `un` in front, each means the opposite.
const FIELDS: [(&str, MatchOn); 3] = [
    ("encrypted_suffix", MatchOn::Suffix),
    ("encrypted_regex", MatchOn::Key),
    ("encrypted_comment_regex", MatchOn::Comment),
];
/// What sops assumes of a block without a rule.
const DEFAULT: RulePattern = RulePattern {
    test: MatchOn::Suffix,
    pattern: "_unencrypted",
    encrypts_matches: false,
};

#[derive(Clone, Copy, PartialEq, Eq)]
enum MatchOn {
    Suffix,
    Key,
    Comment,
}

#[derive(Clone, Copy, PartialEq, Eq)]
struct RulePattern<'a> {
    test: MatchOn,
    pattern: &'a str,
    encrypts_matches: bool,
}

/// A match counts for everything under the key or list item that has it.
pub struct EncryptionRule<'a> {
    written: RulePattern<'a>,
    regex: Regex,
}

impl<'a> EncryptionRule<'a> {
    /// `last` is returned if it is the same, which saves compiling it for each document.
    pub fn of(block: &'a YamlNode, last: Option<Rc<Self>>) -> Result<Rc<Self>, SopsError> {
        let mut given = FIELDS.into_iter().flat_map(|(field, test)| {
            [("", true), ("un", false)].map(|(prefix, encrypts_matches)| {
                let pattern = block.text_of(&format!("{prefix}{field}"))?;
                (!pattern.is_empty()).then_some(RulePattern {
                    test,
                    pattern,
                    encrypts_matches,
                })
            })
        });
        let written = given.find_map(|it| it).unwrap_or(DEFAULT);
        if given.any(|it| it.is_some()) {
            return Err(SopsError::BadRule);
        }
        if let Some(last) = last.filter(|last| last.written == written) {
            return Ok(last);
        }
        let regex = match written.test {
            MatchOn::Suffix => Regex::new(&format!("{}$", regex::escape(written.pattern))),
            MatchOn::Key | MatchOn::Comment => Regex::new(written.pattern),
        };
        let regex = regex.map_err(|_| SopsError::BadRule)?;
        Ok(Rc::new(Self { written, regex }))
    }

    /// Whether a value must be encrypted, given whether anything on the way to it has matched.
    pub fn encrypts(&self, is_under_match: bool) -> bool {
        is_under_match == self.written.encrypts_matches
    }

    /// `key` is `None` for a list item. `lines` is the file up to the line on which the entry starts.
    pub fn matches(&self, key: Option<&str>, lines: &[&str]) -> bool {
        if self.written.test != MatchOn::Comment {
            return key.is_some_and(|key| self.regex.is_match(key));
        }
        let Some((own, above)) = lines.split_last() else {
            return false;
        };
        // sops writes an entry's comments on the lines above it, at its indentation.
        let indent = own.len() - own.trim_start().len();
        let above = above.iter().rev().filter(|line| !line.trim().is_empty());
        let mut comments = above.map_while(|line| {
            let (before, comment) = line.split_once('#')?;
            let is_aligned = before.len() == indent && before.trim_matches([' ', '-']).is_empty();
            is_aligned.then_some(comment)
        });
        (key.is_some() || own[indent..].starts_with('-'))
            && comments.any(|comment| self.regex.is_match(comment))
    }
}
