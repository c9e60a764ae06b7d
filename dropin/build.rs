//! The library's threads and fork handler outlive a `dlclose`, so it must never be unmapped.

fn main() {
    println!("cargo::rerun-if-changed=build.rs");
    println!("cargo::rustc-cdylib-link-arg=-Wl,-z,nodelete");
}
