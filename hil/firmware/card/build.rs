fn main() {
    let is_arm = std::env::var("CARGO_CFG_TARGET_ARCH").is_ok_and(|it| it == "aarch64");
    let own = if is_arm { "versal/link.x" } else { "virt/memory.x" };
    let own = format!("{}/src/board/{own}", env!("CARGO_MANIFEST_DIR"));
    for script in
        [Some(own.as_str()), (!is_arm).then_some("link.x"), Some("defmt.x")].into_iter().flatten()
    {
        println!("cargo::rustc-link-arg=-T{script}");
    }
    println!("cargo::rerun-if-changed={own}");
}
