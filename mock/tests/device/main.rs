//! The mock, and the HAL's safe layer on it, through their public interfaces.
#![allow(unsafe_code)]

mod conformance;
mod planted;
