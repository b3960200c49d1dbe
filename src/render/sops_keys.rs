//! Finds the age keys, in the places where sops looks for them.

use std::{
    env, io,
    path::PathBuf,
    process::{Command, Stdio},
};

use super::{
    sops::{AgeKeys, SopsError},
    stand_ins::StandIns,
};
use crate::cluster::key_files;

#[derive(Clone, Default)]
pub struct SopsOptions {
    /// Without it, the keys are looked for where sops does.
    pub key_file: Option<PathBuf>,
    pub ignore_mac: bool,
    /// If set, a file for which there is no key gets stand-in values instead of an error.
    pub stand_ins: Option<StandIns>,
    /// Set for a tenant's set, which must not use the keys of this machine.
    pub is_withheld: bool,
    /// The text of age keys that belong to this set. A tenant's set has them too.
    pub own_keys: Vec<String>,
}

impl SopsOptions {
    /// The file that has the keys. `None` if there is none, or if they come from a variable or a command.
    pub fn key_file(&self) -> Option<PathBuf> {
        let is_elsewhere = variable("SOPS_AGE_KEY")
            .or(variable("SOPS_AGE_KEY_CMD"))
            .is_some();
        let default = || default_key_file().filter(|path| path.exists() && !is_elsewhere);
        self.named_key_file().or_else(default)
    }

    /// Whether the keys come from a command, directly or through a pipe.
    pub fn awaits_command(&self) -> bool {
        variable("SOPS_AGE_KEY_CMD").is_some()
            || self.named_key_file().is_some_and(|path| !path.is_file())
    }

    /// Every file in which a key may appear.
    pub fn key_files(&self) -> Vec<PathBuf> {
        Vec::from_iter(self.named_key_file().into_iter().chain(default_key_file()))
    }

    pub(super) fn named_key_file(&self) -> Option<PathBuf> {
        let from_environment = || variable("SOPS_AGE_KEY_FILE").map(Into::into);
        self.key_file.clone().or_else(from_environment)
    }

    /// Reads the keys from every place. No error quotes a path, in case a key was given in its place.
    pub(super) fn keys(&self) -> Keys {
        let mut keys = Keys::default();
        for text in &self.own_keys {
            keys.add("the set's own key", Ok(text.clone().into()));
        }
        if self.is_withheld {
            return keys;
        } else if let Some(path) = &self.key_file {
            keys.add("--age-key-file", key_files::read(path));
            return keys;
        }
        if let Some(path) = self.named_key_file() {
            keys.add("SOPS_AGE_KEY_FILE", key_files::read(&path));
        }
        if let Some(text) = variable("SOPS_AGE_KEY") {
            keys.add("SOPS_AGE_KEY", Ok(text.into()));
        }
        if let Some(command) = variable("SOPS_AGE_KEY_CMD") {
            keys.add("SOPS_AGE_KEY_CMD", output_of(&command));
        }
        if let Some(path) = default_key_file().filter(|path| path.exists()) {
            keys.add("sops/age/keys.txt", key_files::read(&path));
        }
        keys
    }
}

#[derive(Default)]
pub(super) struct Keys {
    pub usable: AgeKeys,
    /// As for sops, a place that cannot be read matters only if no other has the key.
    first_failure: Option<SopsError>,
}

impl Keys {
    fn add(&mut self, place: &str, content: io::Result<Vec<u8>>) {
        let added = content.and_then(|bytes| self.usable.add(&String::from_utf8_lossy(&bytes)));
        if let Err(error) = added {
            self.first_failure.get_or_insert(SopsError::UnreadableKey {
                place: place.into(),
                cause: error.to_string(),
            });
        }
    }

    pub fn explain(&self, error: SopsError) -> SopsError {
        match (&error, &self.first_failure) {
            (SopsError::NoKey | SopsError::WrongKey, Some(failure)) => failure.clone(),
            _ => error,
        }
    }
}

fn variable(name: &str) -> Option<String> {
    env::var(name).ok().filter(|value| !value.is_empty())
}

/// In Go's `os.UserConfigDir`, except that sops honours `XDG_CONFIG_HOME` on macOS too.
fn default_key_file() -> Option<PathBuf> {
    let (name, in_home) = match env::consts::OS {
        "windows" => ("AppData", "AppData/Roaming"),
        "macos" => ("XDG_CONFIG_HOME", "Library/Application Support"),
        _ => ("XDG_CONFIG_HOME", ".config"),
    };
    let folder = variable(name).map(PathBuf::from);
    let folder = folder.or_else(|| Some(env::home_dir()?.join(in_home)))?;
    Some(folder.join("sops/age/keys.txt"))
}

/// Standard input may hold the bundle, so the command does not get it.
fn output_of(command: &str) -> io::Result<Vec<u8>> {
    let words = shlex::split(command).unwrap_or_default();
    let (program, args) = words
        .split_first()
        .ok_or_else(|| io::Error::other("it is not a command"))?;
    let output = Command::new(program)
        .args(args)
        .stdin(Stdio::null())
        .output()?;
    match output.status.success() {
        true => Ok(output.stdout),
        false => Err(io::Error::other(format!("it failed ({})", output.status))),
    }
}
