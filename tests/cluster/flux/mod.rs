//! Flux's repositories, run as platforms.

mod example;
mod guards;
mod home;
