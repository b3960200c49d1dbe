//! The bound on the memory that one server's answers may take.

use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use super::NetError;

/// A bound for each answer alone would multiply with the requests and watches that are open.
pub struct Budget {
    each: usize,
    /// What is left for answers that are larger than `each`.
    shared: AtomicUsize,
}

impl Budget {
    pub fn new(each: usize, shared: usize) -> Self {
        Self {
            each,
            shared: shared.into(),
        }
    }

    pub fn buffer(&self) -> Buffer<'_> {
        Buffer {
            bytes: Vec::new(),
            budget: self,
        }
    }
}

/// Bytes that count towards a budget until they are taken or dropped.
pub struct Buffer<'a> {
    bytes: Vec<u8>,
    budget: &'a Budget,
}

impl Buffer<'_> {
    pub fn push(&mut self, more: &[u8]) -> Result<(), NetError> {
        let Budget { each, shared } = self.budget;
        let length = self.bytes.len();
        let needed = (length + more.len()).saturating_sub(length.max(*each));
        shared
            .fetch_update(Relaxed, Relaxed, |left| left.checked_sub(needed))
            .map_err(|_| NetError::TooLarge)?;
        self.bytes.extend_from_slice(more);
        Ok(())
    }

    pub fn take(&mut self) -> Vec<u8> {
        let borrowed = self.bytes.len().saturating_sub(self.budget.each);
        self.budget.shared.fetch_add(borrowed, Relaxed);
        std::mem::take(&mut self.bytes)
    }
}

impl Drop for Buffer<'_> {
    fn drop(&mut self) {
        self.take();
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn large_answers_share_one_bound_and_leave_room_for_small_ones() {
        let budget = Budget::new(2, 5);
        let (mut first, mut second) = (budget.buffer(), budget.buffer());
        first.push(b"1").unwrap();
        first.push(b"234567").unwrap();
        second.push(b"12").unwrap();
        assert!(second.push(b"3").is_err() && first.push(b"8").is_err());
        drop(first);
        second.push(b"34567").unwrap();
        assert_eq!(second.take(), b"1234567");
        second.push(b"1234567").unwrap();
    }
}
