//! The patterns of `.sourceignore`. Flux matches them as go-git does, which differs from Git:
//! a file can be brought back from a folder that is ignored.

use std::{path::Path, sync::LazyLock};

use glob::Pattern;

pub const FILE_NAME: &str = ".sourceignore";

static OF_GIT: LazyLock<Vec<Rule>> =
    LazyLock::new(|| built_in(".git/ .gitignore .gitmodules .gitattributes"));

/// Flux's default rules, which apply only to a source that has no rule of its own.
static DEFAULTS: LazyLock<Vec<Rule>> = LazyLock::new(|| {
    built_in(
        "*.jpg *.jpeg *.gif *.png *.wmv *.flv *.tar.gz *.zip .github/ .circleci/ .travis.yml \
         .gitlab-ci.yml appveyor.yml .drone.yml cloudbuild.yaml codeship-services.yml \
         codeship-steps.yml .goreleaser.yml .sops.yaml .flux.yaml",
    )
});

fn built_in(words: &str) -> Vec<Rule> {
    Rule::parse_all(&words.replace(' ', "\n"), Path::new(""))
}

/// A pattern of Go's `path.Match`, in which a star also matches a slash.
pub fn wildcard(text: &str) -> Option<Pattern> {
    let (mut pattern, mut chars) = (String::new(), text.chars());
    while let Some(char) = chars.next() {
        match char {
            '\\' => pattern += &Pattern::escape(&chars.next()?.to_string()),
            '*' if pattern.ends_with('*') => {}
            '^' if pattern.ends_with('[') => pattern.push('!'),
            _ => pattern.push(char),
        }
    }
    Pattern::new(&pattern).ok()
}

#[derive(Clone, Debug)]
pub struct Rule {
    /// The folder of its file.
    folder: Box<Path>,
    parts: Vec<Part>,
    has_slash: bool,
    is_for_folders: bool,
    brings_back: bool,
}

#[derive(Clone, Debug)]
enum Part {
    AnyFolders,
    /// `None` matches nothing.
    Name(Option<Pattern>),
}

impl Rule {
    pub fn parse_all(text: &str, folder: &Path) -> Vec<Self> {
        let lines = text
            .lines()
            .filter(|it| !it.starts_with('#') && !it.trim().is_empty());
        lines.map(|line| Self::parse(line, folder)).collect()
    }

    fn parse(line: &str, folder: &Path) -> Self {
        let text = line.strip_prefix('!').unwrap_or(line);
        let text = if text.ends_with("\\ ") {
            text
        } else {
            text.trim_end_matches(' ')
        };
        let path = text.strip_suffix('/').unwrap_or(text);
        let has_slash = path.contains('/');
        let part = |name: &str| match name {
            "**" if has_slash => Part::AnyFolders,
            _ => Part::Name(wildcard(name).filter(|_| !(has_slash && name.contains("**")))),
        };
        Self {
            folder: folder.into(),
            parts: path
                .split('/')
                .filter(|it| !it.is_empty())
                .map(part)
                .collect(),
            has_slash,
            is_for_folders: text.ends_with('/'),
            brings_back: line.starts_with('!'),
        }
    }

    /// A rule matches all that is under what it names.
    fn matches(&self, path: &Path, is_folder: bool) -> bool {
        let Ok(path) = path.strip_prefix(&self.folder) else {
            return false;
        };
        let mut names = path.iter().map(|it| it.to_string_lossy());
        let (mut may_skip, mut has_matched) = (!self.has_slash, false);
        for part in &self.parts {
            let Part::Name(pattern) = part else {
                may_skip = true;
                continue;
            };
            let tries = if std::mem::take(&mut may_skip) {
                usize::MAX
            } else {
                1
            };
            let fits = |name: &str| pattern.as_ref().is_some_and(|it| it.matches(name));
            has_matched = names.by_ref().take(tries).any(|name| fits(&name));
            if !has_matched {
                return false;
            }
        }
        has_matched && (is_folder || !self.is_for_folders || names.next().is_some())
    }
}

/// `of_files` are those of the `.sourceignore` files on the way, from the top. The last match decides.
pub fn is_ignored(of_files: &[Rule], of_spec: &[Rule], path: &Path, is_folder: bool) -> bool {
    let own = if of_files.is_empty() && of_spec.is_empty() {
        &DEFAULTS
    } else {
        of_files
    };
    let mut rules = OF_GIT.iter().chain(own).chain(of_spec);
    rules
        .rfind(|it| it.matches(path, is_folder))
        .is_some_and(|it| !it.brings_back)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_file_is_ignored_as_under_flux() {
        for (rules, path, expected) in [
            ("", "a/.sops.yaml", true),
            ("", ".github/workflows/a.yaml", true),
            ("", ".hidden/a.yaml", false),
            ("# nothing", "a/.sops.yaml", true),
            ("*.md", "a/.sops.yaml", false),
            ("*.md", "a/.gitignore", true),
            ("*.md  ", "a/b.md", true),
            ("docs", "a/docs/b.yaml", true),
            ("docs/", "a/docs", false),
            ("/docs", "a/docs/b.yaml", false),
            ("a/*.yaml", "a/b.yaml", true),
            ("a/*.yaml", "x/a/b.yaml", false),
            ("a/**/c.yaml", "a/c.yaml", true),
            ("**/b/", "a/b/c.yaml", true),
            ("a/**", "a/b/c.yaml", true),
            ("a/b**", "a/bc", false),
            ("[^a].yaml", "b.yaml", true),
            ("\\#a", "#a", true),
            ("[", "[", false),
            ("/*\n!/apps/", "apps/a.yaml", false),
            ("/*\n!/apps/", "other/a.yaml", true),
            ("/*\n!/apps/prod", "apps/prod/a.yaml", false),
            ("!a.yaml\n*.yaml", "a.yaml", true),
        ] {
            let parsed = Rule::parse_all(rules, Path::new(""));
            assert_eq!(
                is_ignored(&parsed, &[], Path::new(path), false),
                expected,
                "{rules} {path}"
            );
        }
    }

    #[test]
    fn a_file_of_rules_holds_for_its_folder_and_the_spec_wins() {
        let of_file = Rule::parse_all("/*.yaml", Path::new("a"));
        let of_spec = Rule::parse_all("!kept.yaml", Path::new(""));
        let ignored = ["a/b.yaml", "b.yaml", "a/kept.yaml"]
            .map(|it| is_ignored(&of_file, &of_spec, Path::new(it), false));
        assert_eq!(ignored, [true, false, false]);
    }
}
