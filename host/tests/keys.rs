//! Making a job key, and giving it to a process.

use std::os::unix::fs::PermissionsExt;
use std::process::{Command, Output};

use selvedge::{Config, ErrorKind, JobKey};

fn selvedge(arguments: &[&str], variables: &[(&str, &str)]) -> (bool, String) {
    let mut command = Command::new("timeout");
    command.args(["60", env!("CARGO_BIN_EXE_selvedge")]).args(arguments);
    let Output { status, stdout, stderr } =
        command.envs(variables.iter().copied()).output().unwrap();
    (status.success(), String::from_utf8([stdout, stderr].concat()).unwrap())
}

#[test]
fn keygen_writes_a_private_file_once_and_its_key_is_the_same_however_it_is_given() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("job key");
    let file = path.to_str().unwrap();
    assert!(selvedge(&["keygen", file], &[]).0);
    assert_eq!(path.metadata().unwrap().permissions().mode() & 0o777, 0o600);
    let text = std::fs::read_to_string(&path).unwrap();
    let (is_replaced, complaint) = selvedge(&["keygen", file], &[]);
    assert!(!is_replaced && complaint.contains("exists"), "{complaint}");
    assert_ne!(
        JobKey::generated(selvedge(&["keygen"], &[]).1.trim()),
        JobKey::generated(text.trim())
    );

    let key = Config::default().with("key", &text).unwrap().key;
    assert!(key.is_some() && key == JobKey::generated(text.trim()));
    for typed in [text.clone(), format!("\u{feff}\"{}\" \r\n\r\n", text.trim().to_uppercase())] {
        std::fs::write(&path, typed).unwrap();
        assert_eq!(Config::default().with("key_file", file).unwrap().key, key);
    }
    let both = |key| selvedge(&["info"], &[("SELVEDGE_KEY_FILE", file), ("SELVEDGE_KEY", key)]);
    let (agrees, said) = both(&text);
    assert!(agrees && !said.contains(&text[5..30]), "{said}");
    let home = folder.path().to_str().unwrap();
    assert!(selvedge(&["info"], &[("SELVEDGE_KEY_FILE", "~/job key"), ("HOME", home)]).0);
    assert!(both("another").1.contains("different keys"));
}

#[test]
fn a_key_that_is_cut_short_or_a_file_that_holds_none_is_refused_by_name() {
    let error = Config::default().with("key", "svk1:0123456789").unwrap_err().to_string();
    assert!(error.contains("64 hex digits") && !error.contains("0123"), "{error}");
    let file = tempfile::NamedTempFile::new().unwrap();
    let long = "k".repeat(5000);
    for text in ["", " \n", "one\ntwo\n", "export SELVEDGE_KEY=secret", &long] {
        std::fs::write(&file, text).unwrap();
        let error = Config::default().with("key_file", file.path().to_str().unwrap()).unwrap_err();
        assert!(
            error.kind() == ErrorKind::BadSetting && error.to_string().contains("keygen"),
            "{error}"
        );
    }
    let key = JobKey::from_random([7; 32]).reveal().to_string();
    let (curly, path) = (format!("\u{201c}{key}\u{201d}"), file.path().to_str().unwrap());
    for (name, text, remedy) in [
        ("key_file", &*key, "SELVEDGE_KEY"),
        ("key", &curly, "nothing else"),
        ("key", path, "KEY_FILE"),
    ] {
        let error = Config::default().with(name, text).unwrap_err().to_string();
        assert!(error.contains(remedy) && !error.contains("0707"), "{error}");
    }
    let error = Config::default().with("key_file", "/no/such/key").unwrap_err().to_string();
    assert!(error.starts_with("SELVEDGE_KEY_FILE=/no/such/key: cannot read"), "{error}");
}

#[test]
fn info_says_which_networks_are_encrypted() {
    for (trusted, words) in [("none", "encrypted"), ("127.0.0.0/8", "in the clear")] {
        let said =
            selvedge(&["info"], &[("SELVEDGE_IFACE", "lo"), ("SELVEDGE_TRUSTED", trusted)]).1;
        assert!(
            said.lines().any(|line| line.starts_with("  lo 127.0.0.1") && line.contains(words)),
            "{said}"
        );
    }
}
