//! A shell that cleans up when its standard input closes. That also happens if `sync` is killed.

use std::{
    ffi::OsStr,
    io,
    os::unix::process::CommandExt,
    path::Path,
    process::{Child, Command, Stdio},
};

pub struct Watchdog(Child);

impl Watchdog {
    /// Puts the command into a new process group, which is killed when the watchdog is dropped.
    pub fn over_group(command: &mut Command) -> io::Result<Self> {
        let watchdog = Self::start("read _; kill -s KILL 0", "sh".as_ref())?;
        command.process_group(watchdog.0.id().cast_signed());
        Ok(watchdog)
    }

    /// Removes the folder when the watchdog is dropped. A program that is being killed may still write there, so a
    /// removal that fails is tried again.
    pub fn over_folder(folder: &Path) -> io::Result<Self> {
        let script = r#"read _; for _ in 1 2 3; do test -e "$0" && command -p rm -rf "$0"; done"#;
        Self::start(script, folder.as_ref())
    }

    /// The shell gets its own process group, so that Ctrl-C does not reach it.
    fn start(script: &str, argument: &OsStr) -> io::Result<Self> {
        Command::new("/bin/sh")
            .args(["-c", script])
            .arg(argument)
            .env_clear()
            .current_dir("/")
            .stdin(Stdio::piped())
            .stdout(Stdio::null())
            .stderr(Stdio::null())
            .process_group(0)
            .spawn()
            .map(Self)
    }
}

impl Drop for Watchdog {
    /// `wait` closes the shell's input, which starts the cleanup.
    fn drop(&mut self) {
        let _ = self.0.wait();
    }
}
