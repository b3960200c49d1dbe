//! The user's terminal, during `sync exec -t`.

use rustix::termios::{OptionalActions, Termios, tcgetattr, tcgetwinsize, tcsetattr};

/// Passes every key on, until it is dropped.
pub struct RawTerminal(Termios);

impl RawTerminal {
    /// `None` unless standard input is a terminal.
    pub fn enter() -> Option<Self> {
        let before = tcgetattr(std::io::stdin()).ok()?;
        let mut raw = before.clone();
        raw.make_raw();
        tcsetattr(std::io::stdin(), OptionalActions::Now, &raw).ok()?;
        Some(Self(before))
    }

    /// Columns and rows.
    pub fn size(&self) -> Option<(u16, u16)> {
        let size = tcgetwinsize(std::io::stdin()).ok()?;
        Some((size.ws_col, size.ws_row))
    }
}

impl Drop for RawTerminal {
    fn drop(&mut self) {
        let _ = tcsetattr(std::io::stdin(), OptionalActions::Now, &self.0);
    }
}
