fn main() {
    println!("cargo::rustc-link-search={}/../mps2", env!("CARGO_MANIFEST_DIR"));
    println!("cargo::rustc-link-arg=-Tlink.x");
    println!("cargo::rerun-if-changed=../mps2/memory.x");
}
