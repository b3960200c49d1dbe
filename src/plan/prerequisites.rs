//! What must exist before an object can work, and so is created ahead of its turn.
