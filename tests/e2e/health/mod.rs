//! Sick GPUs, and what gpumode does about them.

mod alerts;
mod cards;
mod gate;
mod signals;
mod xids;
