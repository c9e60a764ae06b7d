//! The suite that defines what a backend must do.
