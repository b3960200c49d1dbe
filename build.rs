//! Gathers the bundle to embed, and stamps the version.

#[allow(dead_code, reason = "the program uses the rest")]
#[path = "src/source/files/walk.rs"]
mod walk;

use std::{
    env, fs, io,
    path::{Path, PathBuf},
    process::Command,
};

fn main() -> io::Result<()> {
    embed()?;

    let version = env!("CARGO_PKG_VERSION");
    match commit() {
        Some(commit) => println!("cargo::rustc-env=SYNC_VERSION={version}+{commit:.12}"),
        None => println!("cargo::rustc-env=SYNC_VERSION={version}"),
    }

    // Tests that need the corpus or a real node are ignored without these.
    for (name, cfg) in [("SYNC_CORPUS", "corpus"), ("SYNC_TEST_NODE", "node")] {
        println!("cargo::rustc-check-cfg=cfg({cfg})");
        if variable(name).is_some() {
            println!("cargo::rustc-cfg={cfg}");
        }
    }
    Ok(())
}

/// Copies only the manifests, so that nothing else in the folder ends up in the binary.
fn embed() -> io::Result<()> {
    let data = variable("SYNC_DATA_DIR").unwrap_or_else(|| "data".into());
    watch(&data);
    if !data.is_dir() {
        println!(
            "cargo::error={} is not a folder; set SYNC_DATA_DIR to the bundle's folder",
            data.display()
        );
        return Ok(());
    }
    let mut walk = walk::Walk::default();
    walk.add(&data);
    for (path, error) in &walk.errors {
        println!(
            "cargo::error={} cannot be embedded: {error}",
            path.display()
        );
    }

    let out = Path::new(&env::var_os("OUT_DIR").expect("cargo sets it")).join("bundle");
    if out.exists() {
        fs::remove_dir_all(&out)?;
    }
    fs::create_dir_all(&out)?;
    for found in &walk.files {
        let copy = out.join(found.path.strip_prefix(&data).map_err(io::Error::other)?);
        fs::create_dir_all(copy.parent().unwrap_or(&out))?;
        match fs::read(&found.path) {
            Ok(bytes) => fs::write(copy, bytes)?,
            Err(error) => println!(
                "cargo::error={} cannot be embedded: {error}",
                found.path.display()
            ),
        }
    }
    Ok(())
}

/// The commit of this checkout, or the one that `cargo package` noted.
fn commit() -> Option<String> {
    // Without this check git would answer for any repository that the package is unpacked in.
    if !Path::new(".git").exists() {
        let noted = fs::read_to_string(".cargo_vcs_info.json").ok()?;
        return noted
            .split('"')
            .skip_while(|part| *part != "sha1")
            .nth(2)
            .map(Into::into);
    }
    for file in ["HEAD", "logs/HEAD"] {
        let path = PathBuf::from(git(&["rev-parse", "--git-path", file])?);
        if path.exists() {
            watch(&path);
        }
    }
    git(&["rev-parse", "HEAD"])
}

fn git(arguments: &[&str]) -> Option<String> {
    let output = Command::new("git")
        .args(arguments)
        .output()
        .ok()
        .filter(|output| output.status.success())?;
    Some(String::from_utf8(output.stdout).ok()?.trim().into())
}

fn variable(name: &str) -> Option<PathBuf> {
    println!("cargo::rerun-if-env-changed={name}");
    env::var_os(name)
        .filter(|value| !value.is_empty())
        .map(Into::into)
}

fn watch(path: &Path) {
    println!("cargo::rerun-if-changed={}", path.display());
}
