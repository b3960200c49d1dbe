// The library exports only its command line, so the pure modules are compiled in from their files.
#[path = "../src/source/archive/mod.rs"]
mod archive;
#[path = "../src/bundle/mod.rs"]
mod bundle;
#[path = "../src/health/mod.rs"]
mod health;
#[path = "../src/object/mod.rs"]
mod object;
#[path = "../src/render/sops/mod.rs"]
mod sops;
