//! Why an encrypted file cannot be used.

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum SopsError {
    #[error(
        "this is encrypted with SOPS, and there is no key; give --age-key-file, set SOPS_AGE_KEY_FILE, put it in ~/.config/sops/age/keys.txt, or pipe in the output of sops decrypt"
    )]
    NoKey,
    #[error("its key cannot be read from {place}: {cause}")]
    UnreadableKey { place: String, cause: String },
    #[error(
        "this is encrypted with SOPS, but not for age alone; add an age recipient with sops updatekeys, or pipe in the output of sops decrypt"
    )]
    NotForAge,
    #[error(
        "this is encrypted with SOPS, for a key or in a format that needs the sops program: {0}"
    )]
    Program(String),
    #[error(
        "none of the age keys can decrypt this; give the key of a recipient in its `sops` block"
    )]
    WrongKey,
    #[error(
        "{0} cannot be decrypted, so it was changed or moved after encryption; restore the file, and edit it with sops"
    )]
    Damaged(String),
    #[error(
        "its MAC is wrong, so it was changed after encryption; restore the file and edit it with sops, or for the output of kustomize give --sops-ignore-mac"
    )]
    WrongMac,
    #[error(
        "this has documents that were not encrypted together, so there is no MAC for all of them; give each file by itself, or for the output of kustomize or cat give --sops-ignore-mac"
    )]
    Mixed,
    #[error(
        "{0} is not encrypted, although the `sops` block says that it is, so it was added after encryption; restore the file, and edit it with sops"
    )]
    Added(String),
    #[error(
        "its `sops` block has several rules for what is encrypted, or an expression that cannot be read; encrypt it again with one simple rule"
    )]
    BadRule,
    #[error("its keys are too long for the number of values under them; shorten the keys")]
    LongKeys,
    #[error("{0} is not text, a finite number or a boolean; encrypt it in quotes, or as base64")]
    NotJson(String),
    #[error(
        "an encrypted file has no aliases and only text as keys; restore the file, and edit it with sops"
    )]
    Rewritten,
}
