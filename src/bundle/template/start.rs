//! How a program gives the loader its template process.

use std::io::{self, BufRead, Write};

/// Starts a process that runs `serve_templates`.
pub type StartTemplateProcess = fn() -> io::Result<TemplateProcess>;

/// The pipes of such a process. Dropping them ends it.
pub struct TemplateProcess {
    pub input: Box<dyn Write>,
    pub output: Box<dyn BufRead>,
}
