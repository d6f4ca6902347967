//! The README and `docs/` hold together: no dead link, no lost page, no program that never runs.

use std::fs;
use std::path::{Path, PathBuf};

use pulldown_cmark::{CodeBlockKind, Event, Parser, Tag, TagEnd};
use xtask::support::root;

#[derive(Default)]
struct Page {
    links: Vec<String>,
    anchors: Vec<String>,
    has_program: bool,
}

fn read(path: &Path) -> Page {
    let text = fs::read_to_string(path).unwrap();
    let (mut page, mut words) = (Page::default(), String::new());
    for event in Parser::new(&text) {
        match event {
            Event::Start(Tag::Link { dest_url, .. } | Tag::Image { dest_url, .. }) => {
                page.links.push(dest_url.to_string());
            }
            Event::Start(Tag::CodeBlock(CodeBlockKind::Fenced(language))) => {
                page.has_program |= language.starts_with("rust") && !language.contains("ignore");
            }
            Event::Start(Tag::Heading { .. }) => words.clear(),
            Event::Text(text) | Event::Code(text) => words += &text,
            Event::End(TagEnd::Heading(_)) => page.anchors.push(anchor(&words)),
            _ => {}
        }
    }
    page
}

/// The name that GitHub gives a heading.
fn anchor(heading: &str) -> String {
    let dashed = heading.to_lowercase().replace(' ', "-");
    dashed.chars().filter(|&c| c.is_alphanumeric() || "-_".contains(c)).collect()
}

/// The pages under `docs/`, as paths from the top of the checkout.
fn topics() -> Vec<String> {
    let names = fs::read_dir(root().join("docs")).unwrap().map(|entry| entry.unwrap().file_name());
    let paths = names.map(|name| format!("docs/{}", name.display()));
    paths.filter(|path| path.ends_with(".md")).collect()
}

fn pages() -> impl Iterator<Item = (String, PathBuf)> {
    let names = topics().into_iter().chain(["README.md".into()]);
    names.map(|name| (name.clone(), root().join(name)))
}

#[test]
fn every_link_leads_to_a_file_and_a_heading() {
    let mut dead = Vec::new();
    for (name, path) in pages() {
        for link in read(&path).links.iter().filter(|link| !link.contains("://")) {
            let (file, heading) = link.split_once('#').unwrap_or((link, ""));
            let target = if file.is_empty() { path.clone() } else { path.with_file_name(file) };
            let has_heading = || read(&target).anchors.iter().any(|anchor| anchor == heading);
            if !(target.exists() && (heading.is_empty() || has_heading())) {
                dead.push(format!("{name}: {link}"));
            }
        }
    }
    assert!(dead.is_empty(), "these links lead nowhere: {dead:#?}");
}

#[test]
fn readme_lists_every_page() {
    let links = read(&root().join("README.md")).links;
    let lost: Vec<_> = topics().into_iter().filter(|page| !links.contains(page)).collect();
    assert!(lost.is_empty(), "add these to the README's table: {lost:?}");
}

#[test]
fn every_page_with_a_program_is_a_doctest() {
    let libraries = ["host/src/lib.rs", "core/src/lib.rs"];
    let sources = libraries.map(|file| fs::read_to_string(root().join(file)).unwrap()).concat();
    for (name, _) in pages().filter(|(_, path)| read(path).has_program) {
        let included = sources.contains(&format!("include_str!(\"../../{name}\")"));
        assert!(included, "include {name} in the `manual` module of one of {libraries:?}");
    }
}
