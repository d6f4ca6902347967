//! Names the shared library, and keeps it loaded, since its threads may outlive a `dlclose`.

fn main() {
    println!("cargo::rustc-cdylib-link-arg=-Wl,-soname,libselvedge.so.0,-z,nodelete");
    println!("cargo::rerun-if-changed=build.rs");
}
