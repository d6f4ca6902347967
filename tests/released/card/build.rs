fn main() {
    let memory = concat!(env!("CARGO_MANIFEST_DIR"), "/src/board/virt/memory.x");
    for script in [memory, "link.x", "defmt.x"] {
        println!("cargo::rustc-link-arg=-T{script}");
    }
    println!("cargo::rerun-if-changed={memory}");
}
