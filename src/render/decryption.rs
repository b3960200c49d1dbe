//! Finds the age keys, and decrypts each file before the loader sees it.

use std::{
    cell::OnceCell,
    env, io,
    path::PathBuf,
    process::{Command, Stdio},
    time::Duration,
};

use itertools::Itertools;
use serde_json::Value;

use crate::{
    bundle::{File, Problems, read_documents},
    cluster::key_files,
    object::secret::KnownSecrets,
    render::{
        sops::{AgeKeys, Dotenv, EncryptedFile, SopsError},
        sops_program::{self, AgeKeySource, Format},
        stand_ins::StandIns,
    },
};

#[derive(Clone, Default)]
pub struct SopsOptions {
    /// Without it, the keys are looked for where sops does.
    pub key_file: Option<PathBuf>,
    pub ignore_mac: bool,
    /// With them, a file for which there is no key is not an error.
    pub stand_ins: Option<StandIns>,
    /// For a tenant's set, which gets no key.
    pub is_withheld: bool,
    /// The text of age keys that belong to this set. A tenant's set has them too.
    pub own_keys: Vec<String>,
}

impl SopsOptions {
    /// The file that has the keys, if that can be told.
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

    fn named_key_file(&self) -> Option<PathBuf> {
        let from_environment = || variable("SOPS_AGE_KEY_FILE").map(Into::into);
        self.key_file.clone().or_else(from_environment)
    }

    /// No path is quoted, in case a key was given in its place.
    fn keys(&self) -> Keys {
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
struct Keys {
    usable: AgeKeys,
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

    fn explain(&self, error: SopsError) -> SopsError {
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

/// Decrypts the files of one load. It reads the keys when it meets the first encrypted file.
pub struct Decryptor {
    options: SopsOptions,
    timeout: Duration,
    keys: OnceCell<Keys>,
}

impl Decryptor {
    pub fn new(options: SopsOptions, timeout: Duration) -> Self {
        let keys = OnceCell::new();
        Self {
            options,
            timeout,
            keys,
        }
    }

    /// For manifests and values. A file that is not encrypted is returned as it is.
    pub fn decrypt(&self, file: File) -> Result<File, Problems> {
        let Some(encrypted) = EncryptedFile::recognise(&file) else {
            return Ok(file);
        };
        self.check_allowed(&file)?;
        let keys = self.keys.get_or_init(|| self.options.keys());
        let plain = match encrypted.decrypt(&keys.usable, !self.options.ignore_mac) {
            Ok((text, decrypted)) => Ok((text.into_bytes(), decrypted)),
            Err(own @ (SopsError::NoKey | SopsError::WrongKey | SopsError::NotForAge)) => {
                match self.run_sops(&file, Format::Yaml) {
                    Ok(text) => Ok((text, encrypted.encrypted_fields())),
                    Err(_) if encrypted.is_only_for_age() => Err(keys.explain(own)),
                    Err(error) => Err(error),
                }
            }
            Err(error) => Err(error),
        };
        if let (Err(error), Some(stand_ins)) = (&plain, &self.options.stand_ins)
            && let Some(stand_in) = stand_ins.for_documents(&file, error)
        {
            return Ok(match stand_ins.is_for_comparing() {
                true => File {
                    decrypted: encrypted.encrypted_fields(),
                    ..stand_in
                },
                false => stand_in,
            });
        }
        let place = format!("{}:{}", file.name, encrypted.line);
        let (text, decrypted) = plain.map_err(|error| Problems::one(place, error))?;
        Ok(File {
            bytes: text.into(),
            decrypted,
            lines_before: 0,
            ..file
        })
    }

    /// For a file whose text itself becomes a value, so that it must be as sops prints it.
    pub fn decrypt_verbatim(
        &self,
        file: File,
        keeps_comments: bool,
        secrets: &mut KnownSecrets,
    ) -> Result<File, Problems> {
        let document = EncryptedFile::recognise(&file).map(|it| it.encrypted_fields());
        let Some(format) = Format::of(&file, document.is_some()) else {
            return Ok(file);
        };
        self.check_allowed(&file)?;
        let text = match self.decrypt_without_sops(&file, format, keeps_comments) {
            Some(text) => text.map(String::into_bytes),
            None => self.run_sops(&file, format),
        };
        if let (Err(error), Some(stand_ins)) = (&text, &self.options.stand_ins)
            && let Some(stand_in) = stand_ins.for_text(&file, format, error)
        {
            return Ok(stand_in);
        }
        let mut plain = File::new(
            file.name.clone(),
            text.map_err(|it| Problems::one(&file.name, it))?,
        );
        let text = String::from_utf8_lossy(&plain.bytes);
        secrets.learn_whole_file(&text);
        match format {
            Format::Binary => secrets.learn_text("", &text),
            Format::Dotenv | Format::Ini => {
                let pairs = text.lines().filter_map(|line| line.split_once('='));
                pairs.for_each(|(key, value)| secrets.learn_text(key.trim(), value.trim()));
            }
            Format::Yaml | Format::Json => {
                let fields = document.unwrap_or_default();
                read_documents(&plain)?
                    .iter()
                    .for_each(|it| secrets.learn_values(it, &fields));
            }
        }
        // The empty path stands for all of it.
        plain.decrypted.insert(Vec::new());
        Ok(plain)
    }

    fn check_allowed(&self, file: &File) -> Result<(), Problems> {
        let message = "it is encrypted, and a set with a serviceAccount gets no key; give its entry `keys: [sops]`";
        match self.options.is_withheld && self.options.own_keys.is_empty() {
            true => Err(Problems::one(&file.name, message)),
            false => Ok(()),
        }
    }

    /// `None` if only the sops program can open the file, or print it exactly.
    fn decrypt_without_sops(
        &self,
        file: &File,
        format: Format,
        keeps_comments: bool,
    ) -> Option<Result<String, SopsError>> {
        let print = |file: &File, print: &dyn Fn(&Value) -> Option<String>| {
            let keys = self.keys.get_or_init(|| self.options.keys());
            let encrypted = EncryptedFile::recognise(file)?;
            match encrypted.decrypt(&keys.usable, !self.options.ignore_mac) {
                Ok((text, _)) => {
                    let documents = read_documents(&File::new("", text.into())).ok()?;
                    print(documents.first()?).map(Ok)
                }
                Err(error @ (SopsError::WrongMac | SopsError::Damaged(_))) => Some(Err(error)),
                Err(_) => None,
            }
        };
        match format {
            Format::Binary => print(file, &|it| it["data"].as_str().map(Into::into)),
            Format::Dotenv => {
                let dotenv = Dotenv::read(str::from_utf8(&file.bytes).ok()?);
                let dotenv = dotenv.filter(|it| !(it.has_comments && keeps_comments))?;
                print(&File::new("", dotenv.to_yaml().into()), &|it| {
                    dotenv.print(it)
                })
            }
            Format::Yaml | Format::Json | Format::Ini => None,
        }
    }

    fn run_sops(&self, file: &File, format: Format) -> Result<Vec<u8>, SopsError> {
        // The program would use the keys of this machine too.
        if self.options.is_withheld {
            return Err(SopsError::WrongKey);
        }
        let age_keys = self.options.named_key_file().and_then(|path| {
            match path.canonicalize().ok().filter(|it| it.is_file()) {
                Some(path) => Some(AgeKeySource::File(path)),
                None => key_files::read(&path).ok().map(AgeKeySource::Text),
            }
        });
        let own = self.options.own_keys.join("\n");
        let age_keys = (!own.is_empty())
            .then(|| AgeKeySource::Text(own.into()))
            .or(age_keys);
        let checks_mac = !self.options.ignore_mac;
        let text = sops_program::decrypt(file, format, age_keys, checks_mac, self.timeout);
        text.map_err(|error| SopsError::Program(error.to_string().split_whitespace().join(" ")))
    }
}
