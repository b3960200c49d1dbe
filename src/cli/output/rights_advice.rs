//! The command that gives a set's ServiceAccount the rights which it lacks.

use std::path::PathBuf;

use crate::{cluster::in_pod, inventory::Owner, source::oci::Reference};

/// Words for an account's Namespace and name. `files` are the values of `-f`.
pub fn for_set(
    owner: &Owner,
    files: &[PathBuf],
) -> impl Fn(&str, &str) -> String + Send + Sync + use<> {
    // A pipe, and a path inside a pod, are of no use to the reader.
    let flag = |file: &PathBuf| {
        let file = file.to_str()?;
        let is_pipe = file == "-" || file.starts_with("/dev/");
        let is_usable = file.starts_with(Reference::SCHEME) || !(is_pipe || in_pod());
        Some(format!("-f {}", shlex::try_quote(file).ok()?)).filter(|_| is_usable)
    };
    let flags: Option<Vec<_>> = files.iter().map(flag).collect();
    let flags = flags.filter(|flags| !flags.is_empty());
    let bundle = flags.map_or("-f BUNDLE".into(), |flags| flags.join(" "));
    let owner = owner.clone();
    move |namespace, account| {
        let Owner { name, .. } = &owner;
        let home = &owner.namespace;
        let print = format!("kubectl sync {bundle} --name {name} -n {home} --print-rbac --upgrade");
        match namespace == home {
            true => format!(
                "to grant it, run as an administrator: {print} --service-account {account} | kubectl apply -f -"
            ),
            false => format!("to grant it, bind this account to the roles of: {print}"),
        }
    }
}
