//! Starts this program again to render templates. A thread cannot be stopped, but a process can.

use std::{
    io::{self, BufReader, Read},
    path::{Path, PathBuf},
    process::{Child, Command, Stdio},
};

use crate::bundle::TemplateProcess;

/// The only argument of that process.
pub const ARGUMENT: &str = "--internal-render-templates";

pub fn start() -> io::Result<TemplateProcess> {
    let mut child = Command::new(this_program()?)
        .arg(ARGUMENT)
        .stdin(Stdio::piped())
        .stdout(Stdio::piped())
        .stderr(Stdio::null())
        .spawn()?;
    let input = child.stdin.take();
    let output = ChildOutput(child);
    Ok(TemplateProcess {
        input: Box::new(input.ok_or(io::ErrorKind::BrokenPipe)?),
        output: Box::new(BufReader::new(output)),
    })
}

/// On Linux this is the running program even after its file was replaced by another version.
fn this_program() -> io::Result<PathBuf> {
    let running = Path::new("/proc/self/exe");
    match running.exists() {
        true => Ok(running.into()),
        false => std::env::current_exe(),
    }
}

/// The standard output of a process, which is killed when this is dropped.
struct ChildOutput(Child);

impl Read for ChildOutput {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let pipe = self.0.stdout.as_mut();
        pipe.ok_or(io::ErrorKind::BrokenPipe)?.read(buffer)
    }
}

impl Drop for ChildOutput {
    fn drop(&mut self) {
        let _ = self.0.kill();
        let _ = self.0.wait();
    }
}
