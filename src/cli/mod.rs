//! The entry point: arguments, wiring and exit codes.

mod agent;
mod args;
mod bind;
mod command;
mod connect;
mod entry;
mod exec;
mod exit;
mod health;
mod history;
mod hub;
mod input;
mod install;
mod link;
mod log;
mod logs;
mod offline;
mod one_off;
mod online;
mod output;
mod parse;
mod progress;
mod push;
mod rights_advice;
mod roles;
mod rollback;
mod set;
mod source;
mod status;
mod stored;
mod terminal;
mod uninstall;
mod workload;

pub use entry::main;
