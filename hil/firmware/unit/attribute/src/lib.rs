//! `#[test]` for a board.

use proc_macro::TokenStream;

/// Keeps the function, and lists it in a linker section.
#[proc_macro_attribute]
pub fn test(_: TokenStream, mut function: TokenStream) -> TokenStream {
    let mut words = function.clone().into_iter().map(|token| token.to_string());
    let name = words.find(|word| word == "fn").and_then(|_| words.next()).expect("a function");
    let entry = format!(
        r#"const _: () = {{
            #[used]
            #[unsafe(link_section = "unit_tests")]
            static TEST: std::Test =
                std::Test {{ name: concat!(module_path!(), "::{name}"), run: {name} }};
        }};"#
    );
    function.extend(entry.parse::<TokenStream>().expect("the entry is Rust"));
    function
}
