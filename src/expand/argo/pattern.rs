//! Argo CD matches names and paths with several libraries, each with a syntax of its own.

use regex::Regex;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Syntax {
    /// gobwas/glob with no separator: `*` crosses slashes, and `{a,b}` is either.
    Text,
    /// The same with `/` as the separator, which only `**` crosses.
    Url,
    /// Go's `path.Match`: nothing crosses a slash.
    Folder,
    /// Git's pathspec: `*` crosses slashes, and a folder stands for all that is in it.
    Pathspec,
    /// doublestar: as `Url`, but `**/` may also be no folder at all.
    Files,
}

#[derive(Clone, Debug)]
pub struct Pattern(Regex);

impl Pattern {
    pub fn new(field: &str, text: &str, syntax: Syntax) -> Result<Self, String> {
        let regex =
            translate(text, syntax).and_then(|it| Regex::new(&format!("(?s)^(?:{it})$")).ok());
        regex
            .map(Self)
            .ok_or_else(|| format!("{field} is not a valid pattern; close its brackets"))
    }

    pub fn matches(&self, text: &str) -> bool {
        self.0.is_match(text)
    }
}

pub fn has_wildcard(text: &str) -> bool {
    text.contains(['*', '?', '['])
}

/// The folder that holds every match.
pub fn fixed_folder(pattern: &str) -> &str {
    let fixed = pattern
        .split(['*', '?', '[', '{', '\\'])
        .next()
        .unwrap_or_default();
    fixed.rsplit_once('/').map_or("", |(folder, _)| folder)
}

fn translate(text: &str, syntax: Syntax) -> Option<String> {
    let one = match syntax {
        Syntax::Text | Syntax::Pathspec => ".",
        _ => "[^/]",
    };
    let has_braces = !matches!(syntax, Syntax::Folder | Syntax::Pathspec);
    let literal = |char: char| regex::escape(char.encode_utf8(&mut [0; 4]));
    let (mut regex, mut depth, mut chars) = (String::new(), 0, text.chars().peekable());
    while let Some(char) = chars.next() {
        match char {
            '*' if syntax != Syntax::Folder && chars.next_if_eq(&'*').is_some() => {
                let is_folders = syntax == Syntax::Files && chars.next_if_eq(&'/').is_some();
                regex += if is_folders { "(?:.*/)?" } else { ".*" };
            }
            '*' => regex.extend([one, "*"]),
            '?' => regex += one,
            '\\' => regex += &literal(chars.next()?),
            '[' => {
                let negations = match syntax {
                    Syntax::Text | Syntax::Url => "!",
                    Syntax::Folder => "^",
                    Syntax::Pathspec | Syntax::Files => "!^",
                };
                let is_negated = chars.next_if(|it| negations.contains(*it)).is_some();
                regex += if is_negated { "[^" } else { "[" };
                loop {
                    match chars.next()? {
                        ']' => break regex.push(']'),
                        '-' => regex.push('-'),
                        '\\' => regex += &literal(chars.next()?),
                        member => regex += &literal(member),
                    }
                }
            }
            '{' if has_braces => (regex, depth) = (regex + "(?:", depth + 1),
            '}' if depth > 0 => (regex, depth) = (regex + ")", depth - 1),
            ',' if depth > 0 => regex.push('|'),
            _ => regex += &literal(char),
        }
    }
    if syntax == Syntax::Pathspec && !has_wildcard(text) {
        regex = format!("{}(?:/.*)?", regex.trim_end_matches('/'));
    }
    (depth == 0).then_some(regex)
}

#[cfg(test)]
mod tests {
    use super::{Syntax::*, *};

    #[test]
    fn each_syntax_has_its_own_stars_and_braces() {
        for (syntax, pattern, text, expected) in [
            (Text, "*.yaml", "a/b.yaml", true),
            (Text, "{a.json,env-*/*}", "env-1/x/y.yaml", true),
            (Text, "{a.json,env-*/*}", "aXjson", false),
            (Text, "[!a-c]?", "dx", true),
            (Text, "", "a", false),
            (Url, "https://h/*", "https://h/a/b", false),
            (Url, "https://h/**", "https://h/a/b", true),
            (Folder, "apps/*", "apps/a", true),
            (Folder, "apps/**", "apps/a/b", false),
            (Folder, "{a,b}", "a", false),
            (Folder, "[^a]", "a", false),
            (Pathspec, "c/*/config.json", "c/a/b/config.json", true),
            (Pathspec, "c/**/config.json", "c/config.json", false),
            (Pathspec, "c/", "c/a/b", true),
            (Pathspec, "c", "cd/a", false),
            (Files, "e/**/*.yaml", "e/a.yaml", true),
            (Files, "e/*.yaml", "e/a/b.yaml", false),
        ] {
            let found = Pattern::new("f", pattern, syntax).unwrap().matches(text);
            assert_eq!(found, expected, "{syntax:?} {pattern} {text}");
        }
        for broken in ["[a", "{a", "a\\"] {
            assert!(Pattern::new("f", broken, Text).is_err(), "{broken}");
        }
    }
}
