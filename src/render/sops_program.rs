//! The `sops` program, for keys other than age's and for formats other than YAML.

use std::{
    collections::BTreeMap,
    path::{Path, PathBuf},
    time::Duration,
};

use serde::de::IgnoredAny;

use crate::{
    bundle::{File, SOPS_MARKER},
    program::{Program, ProgramError},
};

/// A file's format, in which sops also prints it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Format {
    Yaml,
    Json,
    Dotenv,
    Ini,
    /// Any other file, which sops wraps in JSON.
    Binary,
}

impl Format {
    /// `None` for a file that sops has not encrypted. `is_document` says whether it is YAML with a `sops` block.
    pub fn of(file: &File, is_document: bool) -> Option<Self> {
        let text = str::from_utf8(&file.bytes)
            .ok()
            .filter(|it| it.contains(SOPS_MARKER))?;
        let has_line = |start: &str| text.lines().any(|line| line.starts_with(start));
        let extension = Path::new(file.base_name()).extension().unwrap_or_default();
        match extension.to_str() {
            _ if has_line("sops_mac=") => Some(Self::Dotenv),
            _ if has_line("[sops]") => Some(Self::Ini),
            _ if !is_document => None,
            Some("json") => Some(Self::Json),
            Some("yaml" | "yml") => Some(Self::Yaml),
            _ => Some(
                match serde_json::from_str::<BTreeMap<String, IgnoredAny>>(text) {
                    Ok(map) if map.keys().eq(["data", "sops"]) => Self::Binary,
                    Ok(_) => Self::Json,
                    Err(_) => Self::Yaml,
                },
            ),
        }
    }

    fn name(self) -> &'static str {
        match self {
            Self::Yaml => "yaml",
            Self::Json => "json",
            Self::Dotenv => "dotenv",
            Self::Ini => "ini",
            Self::Binary => "binary",
        }
    }
}

pub enum AgeKeySource {
    File(PathBuf),
    /// What came through a pipe, which cannot be read again.
    Text(Vec<u8>),
}

/// sops finds its other keys in our environment.
pub fn decrypt(
    file: &File,
    format: Format,
    age_keys: Option<AgeKeySource>,
    checks_mac: bool,
    timeout: Duration,
) -> Result<Vec<u8>, ProgramError> {
    let mut sops = Program::new("sops", timeout)?;
    if let Some(source) = age_keys {
        match source {
            AgeKeySource::File(path) => sops.env("SOPS_AGE_KEY_FILE", path),
            AgeKeySource::Text(keys) => sops
                .unset("SOPS_AGE_KEY_FILE")
                .env("SOPS_AGE_KEY", &*String::from_utf8_lossy(&keys)),
        };
    }
    sops.args(["--config", "/dev/null", "--decrypt"])
        .args((!checks_mac).then_some("--ignore-mac"));
    sops.args([
        "--input-type",
        format.name(),
        "--output-type",
        format.name(),
        "/dev/stdin",
    ]);
    sops.input(file.bytes.to_vec()).run()
}
