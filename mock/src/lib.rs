//! A register-accurate mock of Ascend NPUs.

mod model;
