//! A user's OIDC tokens in the kubeconfig file, which we share with kubectl.

use std::{
    fs::{self, File},
    io::{self, Write},
    os::unix::fs::{MetadataExt, OpenOptionsExt, fchown},
    path::Path,
};

use serde_json::{Value, json};

use crate::{cluster::config::document::parse_document, object::json::non_empty};

const CONFIG: &str = "/user/auth-provider/config";

#[derive(Clone, PartialEq)]
pub struct Tokens {
    pub id: Option<String>,
    pub refresh: Option<String>,
}

impl Tokens {
    pub fn of(config: &Value) -> Self {
        Self {
            id: non_empty(&config["id-token"]).map(Into::into),
            refresh: non_empty(&config["refresh-token"]).map(Into::into),
        }
    }
}

/// The tokens that the file has now. `None` for a pipe, which can be read only once.
pub fn read(file: &Path, user: &str) -> Option<Tokens> {
    let text = file.is_file().then(|| fs::read(file).ok())??;
    Some(Tokens::of(config_in(&mut parse_document(&text)?, user)?))
}

fn config_in<'a>(document: &'a mut Value, user: &str) -> Option<&'a mut Value> {
    let mut users = document.get_mut("users")?.as_array_mut()?.iter_mut();
    let config = users
        .find(|entry| entry["name"] == user)?
        .pointer_mut(CONFIG);
    config.filter(|config| config.is_object())
}

/// Writes the tokens back as kubectl does, since the issuer may have revoked the old refresh token.
/// `FILE.lock` is client-go's lock. Here it also holds the new text, until the rename.
pub fn store(file: &Path, user: &str, tokens: &Tokens) -> io::Result<()> {
    let file = fs::canonicalize(file)?;
    let metadata = fs::metadata(&file)?;
    if !metadata.is_file() || metadata.permissions().readonly() {
        return Err(io::Error::other("it is not a writable file"));
    }
    let mut lock_path = file.clone().into_os_string();
    lock_path.push(".lock");
    let mut lock = File::options()
        .write(true)
        .create_new(true)
        .mode(0o600)
        .open(&lock_path)?;
    let mut replace = || {
        let text = with_tokens(&fs::read_to_string(&file)?, user, tokens)
            .ok_or_else(|| io::Error::other("it no longer has this user"))?;
        fchown(&lock, Some(metadata.uid()), Some(metadata.gid()))?;
        lock.set_permissions(metadata.permissions())?;
        lock.write_all(text.as_bytes())?;
        lock.sync_all()?;
        fs::rename(&lock_path, &file)
    };
    replace().inspect_err(|_| drop(fs::remove_file(&lock_path)))
}

/// Keeps the comments and the layout, if replacing the old tokens in the text changes nothing else.
fn with_tokens(text: &str, user: &str, tokens: &Tokens) -> Option<String> {
    let mut document = parse_document(text.as_bytes())?;
    let config = config_in(&mut document, user)?;
    let mut edited = text.to_owned();
    for (field, token) in [("id-token", &tokens.id), ("refresh-token", &tokens.refresh)] {
        if let (Some(old), Some(new)) = (non_empty(&config[field]), token) {
            edited = edited.replace(old, new);
        }
        config[field] = json!(token);
    }
    if parse_document(edited.as_bytes()).as_ref() == Some(&document) {
        return Some(edited);
    }
    // JSON, because kubectl's YAML 1.1 would read some unquoted strings as other types.
    Some(format!("{document:#}\n"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn storing_tokens_changes_nothing_else_and_keeps_comments_where_it_can() {
        let tokens = Tokens {
            id: Some("new-id".into()),
            refresh: Some("new-refresh".into()),
        };
        for (config, keeps_comment) in [
            ("{id-token: old-id, refresh-token: old-refresh}", true),
            ("{refresh-token: old-refresh}", false),
            ("{id-token: old-id, refresh-token: other}", false),
        ] {
            let file = |config: &str| {
                format!(
                    "# mine\nusers:\n- {{name: other}}\n- {{name: me, user: {{auth-provider: {{config: {config}}}}}}}"
                )
            };
            let stored = with_tokens(&file(config), "me", &tokens).unwrap();
            let expected = file("{id-token: new-id, refresh-token: new-refresh}");
            assert_eq!(
                parse_document(stored.as_bytes()).unwrap(),
                parse_document(expected.as_bytes()).unwrap()
            );
            assert_eq!(stored.contains("# mine"), keeps_comment, "{config}");
        }
    }
}
