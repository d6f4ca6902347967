//! Prints a C file that compiles only if libfabric's headers agree with every size, offset and
//! constant that the provider declares.
//!
//! ```sh
//! cargo run -p selvedge-provider --example layout | cc -fsyntax-only -x c -
//! ```

#[allow(dead_code, unused_imports, reason = "only the recorded facts are used")]
#[path = "../src/abi/mod.rs"]
mod abi;

fn main() {
    for header in ["fi_collective", "fi_trigger", "providers/fi_prov"] {
        println!("#include <rdma/{header}.h>");
    }
    println!("#define OFFSET(name, field) offsetof(struct name, field)");
    println!("#define WIDTH(name, field) sizeof(((struct name *)0)->field)");
    for fact in
        [abi::constants::FACTS, abi::structures::FACTS, abi::tables::FACTS].into_iter().flatten()
    {
        let (expression, value) = (fact.expression.replace("r#", ""), fact.value);
        let since = fact.since.iter().max().unwrap_or(&0);
        println!("#if FI_VERSION(FI_MAJOR_VERSION, FI_MINOR_VERSION) >= {since}");
        println!("_Static_assert(({expression}) == {value}ull, \"{expression} is not {value}\");");
        println!("#endif");
    }
}
