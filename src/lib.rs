//! Ferry: an OpenMP offload runtime with libomptarget's C ABI.
//!
//! Imports point down this list; `docs/architecture.md` says what each layer owns.

#[allow(unsafe_code)]
mod abi;
pub mod tools;

#[allow(unsafe_code)]
pub mod backend;

pub mod address;
pub mod clause;
pub mod config;
pub mod error;
pub mod event;
pub mod image;
pub mod source;
#[allow(unsafe_code)]
pub mod sys;
