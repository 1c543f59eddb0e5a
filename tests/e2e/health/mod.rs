//! Sick GPUs, and what gpumode does about them.

mod alerts;
pub mod cards;
mod gate;
mod mig;
mod signals;
mod story;
mod words;
mod xids;
