//! Reads a chart's files from a folder of the source, or from a package.

use std::{
    io::Read,
    path::{Path, PathBuf},
};

use flate2::bufread::MultiGzDecoder;
use glob::{MatchOptions, Pattern};

use crate::{
    bundle::{self, Problems, limits},
    render::private_copy::PrivateCopy,
    source::{PathError, Root, address::inner_path},
};

/// How deeply folders, and charts inside charts, may nest.
pub const DEPTH: usize = 32;

/// `root` starts at the chart's folder, or at its package.
pub fn read(root: &Root) -> Result<PrivateCopy, Problems> {
    let failed = |error: &dyn std::fmt::Display| Problems::one(root.name(), error);
    if !root.start.is_dir() {
        let folder = root.start.parent().unwrap_or(&root.start);
        let package = root.read(folder, &root.start).map_err(|it| failed(&it))?;
        return unpack(&package.bytes).map_err(|it| failed(&it));
    }
    let ignored = match root.read(&root.start, ".helmignore") {
        Ok(file) => HelmIgnoreRules::parse(&String::from_utf8_lossy(&file.bytes)),
        Err(PathError::Missing(_)) => HelmIgnoreRules::default(),
        Err(error) => return Err(failed(&error)),
    };
    let (mut files, mut folders) = (PrivateCopy::default(), vec![PathBuf::new()]);
    let mut visits = 0..100_000;
    while let Some(folder) = folders.pop() {
        if folder.iter().count() > DEPTH || visits.next().is_none() {
            return Err(failed(&"its links lead in a circle; remove one"));
        }
        let real = root
            .locate(&root.start, &folder)
            .map_err(|it| failed(&it))?;
        for name in root.list(&real).map_err(|it| failed(&it))? {
            let (path, is_folder) = (folder.join(&name), real.join(&name).is_dir());
            if ignored.matches(&path, is_folder) {
                continue;
            } else if is_folder {
                folders.push(path);
                continue;
            }
            let file = root.read(&root.start, &path).map_err(|it| failed(&it))?;
            // `sync.yaml` is left out, so that editing it does not change the chart's digest.
            if !(folder.as_os_str().is_empty() && bundle::is_settings(&file)) {
                files
                    .add(path, &file.bytes, false)
                    .map_err(|it| failed(&it))?;
            }
        }
    }
    match files.get("Chart.yaml") {
        Some(_) => Ok(files),
        None => Err(failed(&"it has no Chart.yaml; check the path")),
    }
}

/// A package has one folder, with the chart in it.
pub fn unpack(package: &[u8]) -> Result<PrivateCopy, &'static str> {
    const DAMAGED: &str =
        "it is not a packaged chart, or is cut off; make it again with helm package";
    let stream = MultiGzDecoder::new(package).take(limits::INPUT as u64);
    let (mut archive, mut files) = (tar::Archive::new(stream), PrivateCopy::default());
    for entry in archive.entries().map_err(|_| DAMAGED)? {
        let (mut entry, mut bytes) = (entry.map_err(|_| DAMAGED)?, Vec::new());
        if !entry.header().entry_type().is_file() {
            continue;
        }
        let path = String::from_utf8_lossy(&entry.path_bytes()).replace('\\', "/");
        let path = inner_path(&path).ok_or(DAMAGED)?;
        let (_, path) = path.split_once('/').ok_or(DAMAGED)?;
        entry.read_to_end(&mut bytes).map_err(|_| DAMAGED)?;
        files.add(path.into(), &bytes, false).map_err(|_| DAMAGED)?;
    }
    // gzip's checksum comes last.
    let mut rest = archive.into_inner();
    std::io::copy(&mut rest, &mut std::io::sink()).map_err(|_| DAMAGED)?;
    let is_whole = rest.limit() > 0 && files.get("Chart.yaml").is_some();
    is_whole.then_some(files).ok_or(DAMAGED)
}

/// Hands over each file of a chart, and those inside the packages of its subcharts.
pub fn each_file(files: &PrivateCopy, depth: usize, each: &mut dyn FnMut(&Path, &[u8])) {
    for (path, bytes) in files.iter() {
        match is_package(path).then(|| unpack(bytes)) {
            Some(Ok(inner)) if depth < DEPTH => each_file(&inner, depth + 1, &mut |name, bytes| {
                each(&path.join(name), bytes)
            }),
            _ => each(path, bytes),
        }
    }
}

pub fn is_package(path: &Path) -> bool {
    path.extension().is_some_and(|it| it == "tgz")
        && path.parent().is_some_and(|it| it.ends_with("charts"))
}

/// Whether the chart's `.helmignore` hides this file, or a folder above it.
pub fn is_ignored(files: &PrivateCopy, file: &Path) -> bool {
    let rules = HelmIgnoreRules::parse(&String::from_utf8_lossy(
        files.get(".helmignore").unwrap_or_default(),
    ));
    let mut paths = file.ancestors().filter(|it| !it.as_os_str().is_empty());
    paths.any(|path| rules.matches(path, path != file))
}

/// The rules of `.helmignore`, as far as their meaning is certain. Helm applies all of them again.
#[derive(Default)]
struct HelmIgnoreRules(Vec<HelmIgnoreRule>);

struct HelmIgnoreRule {
    pattern: Pattern,
    /// A pattern without a slash is for the name alone.
    is_for_path: bool,
    is_for_folders: bool,
}

impl HelmIgnoreRules {
    fn parse(text: &str) -> Self {
        let lines = text.trim_start_matches('\u{feff}').lines().map(str::trim);
        let lines = Vec::from_iter(lines.filter(|it| !it.is_empty() && !it.starts_with('#')));
        if lines
            .iter()
            .any(|it| it.starts_with('!') || it.contains("**"))
        {
            return Self::default();
        }
        let rule = |line: &str| {
            let pattern = line.strip_suffix('/').unwrap_or(line);
            Some(HelmIgnoreRule {
                is_for_path: pattern.contains('/'),
                is_for_folders: pattern != line,
                pattern: Pattern::new(pattern.strip_prefix('/').unwrap_or(pattern)).ok()?,
            })
        };
        // Go and the glob crate read classes and escapes differently.
        let plain = lines.into_iter().filter(|it| !it.contains(['[', '\\']));
        Self(plain.filter_map(rule).collect())
    }

    fn matches(&self, path: &Path, is_folder: bool) -> bool {
        let options = MatchOptions {
            require_literal_separator: true,
            ..MatchOptions::new()
        };
        let name = Path::new(path.file_name().unwrap_or_default());
        let mut rules = self.0.iter().filter(|it| is_folder || !it.is_for_folders);
        path != Path::new(".helmignore")
            && rules.any(|it| {
                it.pattern
                    .matches_path_with(if it.is_for_path { path } else { name }, options)
            })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_what_helm_is_certain_to_ignore_is_left_out() {
        for (rules, path, is_folder, expected) in [
            ("*.md", "docs/a.md", false, true),
            ("ci/", "ci", true, true),
            ("ci/", "ci", false, false),
            ("/a.txt", "files/a.txt", false, false),
            ("/a.txt", "a.txt", false, true),
            ("docs/*", "docs/a/b", false, false),
            ("*.md\n!a.md", "b.md", false, false),
            (".*", ".helmignore", false, false),
        ] {
            let found = HelmIgnoreRules::parse(rules).matches(Path::new(path), is_folder);
            assert_eq!(found, expected, "{rules}: {path}");
        }
    }
}
