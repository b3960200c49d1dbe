//! A folder that a program has to render.

use super::Root;
use crate::bundle::Form;

pub struct Unit {
    pub form: Form,
    pub root: Root,
}
