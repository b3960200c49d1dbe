//! Decrypts each file before the loader sees it, by itself or with the sops program.

use std::{cell::OnceCell, time::Duration};

use itertools::Itertools;
use serde_json::Value;

use crate::{
    bundle::{File, Problems, read_documents},
    cluster::key_files,
    object::secret::KnownSecrets,
    render::{
        sops::{Dotenv, EncryptedFile, SopsError},
        sops_keys::{Keys, SopsOptions},
        sops_program::{self, AgeKeySource, Format},
    },
};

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

    /// Decrypts a generator's file. Its text becomes a value, so the result has to be byte for byte what sops prints.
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
        // The empty path marks the whole file as decrypted.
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
        // The sops program would also use this machine's keys, which a tenant's set must not get.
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
