//! Checks at submission.
