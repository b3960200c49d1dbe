//! The command that gives a set's ServiceAccount the rights which it lacks.

use std::path::PathBuf;

use crate::{inventory::Owner, source::Sources};

/// Returns a function that words the advice, given a ServiceAccount's Namespace and name.
pub fn rights_advice(
    owner: &Owner,
    sources: &Sources,
    is_pod: bool,
) -> impl Fn(&str, &str) -> String + Send + Sync + use<> {
    // A pipe, and a path inside a pod, are of no use to the reader.
    let usable = |path: &PathBuf| {
        let is_usable = |path: &&str| !(is_pod || *path == "-" || path.starts_with("/dev/"));
        path.to_str().filter(is_usable).map(String::from)
    };
    let remotes = sources.remotes().iter().map(|remote| Some(remote.name()));
    let names = remotes.chain(sources.paths().iter().map(usable));
    let flags: Option<Vec<_>> = names
        .map(|name| Some(format!("-f {}", shlex::try_quote(&name?).ok()?)))
        .collect();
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
