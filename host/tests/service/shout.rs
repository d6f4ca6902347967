//! The server of `docs/first-service.md`.

use selvedge::Server;

pub async fn serve(server: Server) -> selvedge::Result<()> {
    loop {
        let question = server.next().await?;
        let reply = question.bytes().to_ascii_uppercase();
        question.reply(reply);
    }
}

#[test]
fn this_is_the_server_of_the_manual() {
    let page = concat!(env!("CARGO_MANIFEST_DIR"), "/../docs/first-service.md");
    let (_, source) = include_str!("shout.rs").split_once("pub ").unwrap();
    let (function, _) = source.split_once("#[test]").unwrap();
    assert!(std::fs::read_to_string(page).unwrap().contains(function));
}
