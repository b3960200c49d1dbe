//! The program behind `scripts/demo`. However it ends, the harness removes its servers and files.

#[path = "../../tests/harness/mod.rs"]
mod harness;

mod bind;
mod pod;

use clap::Parser;

/// Shows sync at work on a local control plane.
#[derive(Parser)]
#[command(bin_name = "scripts/demo")]
struct Options {
    /// Exit at the end instead of staying up until Ctrl-C
    #[arg(long)]
    once: bool,
    /// Show a provider's API being used from another cluster
    #[arg(long)]
    bind: bool,
}

impl Options {
    /// Each demo ends with this, while its servers are still up.
    fn linger(&self) {
        if self.once {
            return;
        }
        step("Running until Ctrl-C");
        loop {
            std::thread::park();
        }
    }
}

fn main() {
    let options = Options::parse();
    if options.bind { bind::show(&options) } else { pod::show(&options) }
}

fn step(title: &str) {
    println!("\n==> {title}");
}

fn quote(text: &str) {
    text.lines().for_each(|line| println!("    {line}"));
}
