//! Programs that depend on progress, on buffering, or on work that grows linearly.
