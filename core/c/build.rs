//! With the feature `header`, writes the C header to the file that `SELVEDGE_HEADER` names.

fn main() {
    println!("cargo::rerun-if-env-changed=SELVEDGE_HEADER");
    println!("cargo::rerun-if-changed=src");
    println!("cargo::rerun-if-changed=cbindgen.toml");
    #[cfg(feature = "header")]
    if let Some(path) = std::env::var_os("SELVEDGE_HEADER") {
        let config = cbindgen::Config::from_file("cbindgen.toml").expect("cbindgen.toml is valid");
        let builder = cbindgen::Builder::new().with_config(config).with_src("src/lib.rs");
        builder.generate().expect("the source is valid").write_to_file(path);
    }
}
