//! What a node's GPUs are, for its scheduler.
