//! Secret values stay out of logs and messages.
