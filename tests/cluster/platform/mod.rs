//! Platforms: many sets in one process.

/// Makes a function of a [`crate::harness::platform::Writer`] into a test for each.
macro_rules! by_each_writer {
    ($test:ident) => {
        mod $test {
            use crate::harness::platform::Writer;

            #[test]
            fn one_off() {
                super::$test(Writer::OneOff);
            }

            #[test]
            fn pod() {
                super::$test(Writer::Pod);
            }
        }
    };
}
pub(crate) use by_each_writer;

mod isolation;
mod moves;
mod observing;
mod order;
mod removal;
mod restart;
mod restraint;
mod tenants;
