//! The program behind `scripts/demo`. However it ends, the harness removes its servers and files.

#[path = "../../tests/harness/mod.rs"]
mod harness;

mod bind;
mod fleet;
mod pod;
mod shop;

use clap::Parser;

/// Shows sync at work on a local control plane.
#[derive(Parser)]
#[command(bin_name = "scripts/demo")]
struct Options {
    /// Show a hub and two members instead of the sync pod and a platform
    #[arg(long)]
    fleet: bool,
    /// Show a provider's API being used from another cluster
    #[arg(long, conflicts_with = "fleet")]
    bind: bool,
    /// Exit at the end instead of staying up until Ctrl-C
    #[arg(long)]
    once: bool,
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
    match options {
        Options { fleet: true, .. } => fleet::show(&options),
        Options { bind: true, .. } => bind::show(&options),
        _ => pod::show(&options),
    }
}

fn step(title: &str) {
    println!("\n==> {title}");
}

fn quote(text: &str) {
    text.lines().for_each(|line| println!("    {line}"));
}
