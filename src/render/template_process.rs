//! Starts this program again to render templates. A thread cannot be stopped, but a process can.

use std::{
    io::{self, BufReader, Read},
    path::{Path, PathBuf},
    process::{Child, ChildStdout, Command, Stdio},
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
    let pipes = child.stdin.take().zip(child.stdout.take());
    let child = KillOnDrop(child);
    let (input, pipe) = pipes.ok_or(io::ErrorKind::BrokenPipe)?;
    Ok(TemplateProcess {
        input: Box::new(input),
        output: Box::new(BufReader::new(Output {
            pipe,
            _child: child,
        })),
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

struct Output {
    pipe: ChildStdout,
    _child: KillOnDrop,
}

impl Read for Output {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        self.pipe.read(buffer)
    }
}

struct KillOnDrop(Child);

impl Drop for KillOnDrop {
    fn drop(&mut self) {
        let _ = self.0.kill();
        let _ = self.0.wait();
    }
}
