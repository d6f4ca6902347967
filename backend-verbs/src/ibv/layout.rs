//! Has the C compiler check every size, offset and constant of `abi` against the system's header.

use std::io::Write;
use std::process::{Command, Output, Stdio};

use super::abi;

fn compile(claims: &[String]) -> Output {
    let mut source = String::from("#include <stddef.h>\n#include <infiniband/verbs.h>\n");
    source.extend(claims.iter().map(|claim| format!("_Static_assert({claim}, \"{claim}\");\n")));
    let mut compiler = Command::new(std::env::var_os("CC").unwrap_or("cc".into()))
        .args(["-fsyntax-only", "-xc", "-"])
        .stdin(Stdio::piped())
        .stderr(Stdio::piped())
        .spawn()
        .expect("this test needs a C compiler and libibverbs-dev");
    compiler.stdin.take().unwrap().write_all(source.as_bytes()).unwrap();
    compiler.wait_with_output().unwrap()
}

#[test]
fn declarations_match_the_system_header() {
    let output =
        compile(&[abi::struct_claims(), abi::receive_claims(), abi::constant_claims()].concat());
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
}

#[test]
fn a_wrong_offset_is_caught() {
    let output = compile(&abi::claims("ibv_sge", "==", 16, &[("lkey", 8, 4)]));
    assert!(!output.status.success());
    assert!(String::from_utf8_lossy(&output.stderr).contains("lkey) == 8"));
}
