//! The template process, and the jobs that it is sent. Unlike a thread, it can be ended when a
//! template runs too long.

use std::{
    collections::HashSet,
    io::{self, BufRead, BufReader, Write},
    thread,
};

use serde::{Deserialize, Serialize, de::DeserializeOwned};
use serde_json::Value;

use super::{
    CURRENT, Code, Interpreter,
    start::{StartTemplateProcess, TemplateProcess},
    values::TemplateValues,
    worker::TimedWorker,
};
use crate::bundle::{
    limits::{self, Limit},
    problem::Fault,
};

#[derive(Serialize, Deserialize)]
enum TemplateJob {
    Names(Code),
    Run { code: Code, current: Value },
}

/// The templates of one load. Nothing is started for a bundle that has none.
pub struct TemplateRunner {
    values: TemplateValues,
    start_process: StartTemplateProcess,
    process: Option<TemplateProcess>,
    /// The top-level names that any code has mentioned.
    used: HashSet<String>,
}

/// Code whose syntax is right, and what it reads.
pub struct CheckedCode {
    code: Code,
    /// The top-level names that it mentions.
    pub names: Vec<String>,
    /// Whether the code reads what it replaces. False if the bundle has a value named `current`, since that value wins.
    pub reads_current: bool,
    pub reads_decrypted: bool,
}

impl TemplateRunner {
    pub fn new(values: TemplateValues, start_process: Option<StartTemplateProcess>) -> Self {
        Self {
            values,
            start_process: start_process.unwrap_or(serve_in_this_process),
            process: None,
            used: HashSet::new(),
        }
    }

    pub fn check(&mut self, code: Code) -> Result<CheckedCode, Fault> {
        let undeclared = self.run(TemplateJob::Names(code.clone()))?;
        let undeclared = Vec::<String>::deserialize(undeclared).unwrap_or_default();
        // MiniJinja's list of undeclared names lacks one that is sliced, or set to itself. So every word of the source
        // counts as a name, which at worst masks too much.
        let (Code::Template(source) | Code::Expression(source)) = &code;
        let paths = Vec::from_iter(dotted_words(source));
        let names = paths.iter().map(|keys| keys[0].to_owned());
        let names = Vec::from_iter(names.filter(|name| self.values.tree.contains_key(name)));
        self.used.extend(names.iter().chain(&undeclared).cloned());
        let mentions_current = undeclared.iter().any(|name| name == CURRENT)
            || source.contains(&format!("{CURRENT}["));
        Ok(CheckedCode {
            reads_current: mentions_current && !self.values.tree.contains_key(CURRENT),
            reads_decrypted: paths
                .iter()
                .any(|keys| self.values.decrypted.overlaps(keys)),
            names: [names, undeclared].concat(),
            code,
        })
    }

    pub fn evaluate(
        &mut self,
        checked: &CheckedCode,
        current: Option<&Value>,
    ) -> Result<Value, Fault> {
        let current = current
            .filter(|_| checked.reads_current)
            .cloned()
            .unwrap_or_default();
        let is_missing = checked.reads_current && current.is_null();
        let code = checked.code.clone();
        self.run(TemplateJob::Run { code, current }).map_err(|fault| match fault {
            Fault::Invalid(_) if is_missing => {
                "`current` is undefined, because nothing is at the path; add `when: current is defined`".into()
            }
            other => other,
        })
    }

    /// Each name of the command line that no code has mentioned, and where it was given.
    pub fn unused_overrides(&self) -> impl Iterator<Item = (&String, &String)> {
        let overrides = self.values.overrides.iter();
        overrides.filter(|(name, _)| !self.used.contains(*name))
    }

    fn run(&mut self, job: TemplateJob) -> Result<Value, Fault> {
        let process = self.process.take().map_or_else(|| self.start(), Ok);
        let process = self.process.insert(process.map_err(|error| {
            format!("no process could be started for templates: {error}; raise the limits")
        })?);
        send(&mut process.input, &job)
            .and_then(|()| receive::<Result<Value, Fault>>(&mut process.output))
            .map_err(|_| Limit::Resources)?
    }

    fn start(&self) -> io::Result<TemplateProcess> {
        let mut process = (self.start_process)()?;
        send(&mut process.input, &self.values.tree)?;
        Ok(process)
    }
}

/// The keys of each word such as `db.password`, up to its first list index.
fn dotted_words(source: &str) -> impl Iterator<Item = Vec<&str>> {
    let words = source.split(|it: char| !it.is_alphanumeric() && !"_.".contains(it));
    let is_key = |part: &&str| part.starts_with(|it: char| !it.is_ascii_digit());
    let paths = words.map(move |word| Vec::from_iter(word.split('.').take_while(is_key)));
    paths.filter(|keys| !keys.is_empty())
}

/// Reads the values and then jobs, one on each line, and answers each job until the input ends.
pub fn serve_templates(mut input: impl BufRead, mut output: impl Write) -> io::Result<()> {
    let mut worker = TimedWorker::start(Interpreter::new(&receive(&mut input)?))?;
    while let Ok(job) = receive(&mut input) {
        let answer = worker.run(limits::TEMPLATE_TIME, move |interpreter| match job {
            TemplateJob::Names(code) => interpreter.names(&code),
            TemplateJob::Run { code, current } => interpreter.run(&code, &current),
        });
        send(&mut output, &answer.unwrap_or(Err(Limit::Time.into())))?;
    }
    Ok(())
}

/// Stands in for the process in a program other than `sync`, such as a test or a fuzzer.
fn serve_in_this_process() -> io::Result<TemplateProcess> {
    let ((jobs, input), (output, answers)) = (io::pipe()?, io::pipe()?);
    thread::Builder::new().spawn(move || serve_templates(BufReader::new(jobs), answers))?;
    Ok(TemplateProcess {
        input: Box::new(input),
        output: Box::new(BufReader::new(output)),
    })
}

fn send(output: &mut impl Write, message: &impl Serialize) -> io::Result<()> {
    let mut line = serde_json::to_vec(message)?;
    line.push(b'\n');
    output.write_all(&line)?;
    output.flush()
}

fn receive<T: DeserializeOwned>(input: &mut impl BufRead) -> io::Result<T> {
    let mut line = String::new();
    input.read_line(&mut line)?;
    Ok(serde_json::from_str(&line)?)
}
