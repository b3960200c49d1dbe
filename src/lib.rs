#![allow(dead_code, unused_imports)]
mod bundle;
mod object;
mod source;
