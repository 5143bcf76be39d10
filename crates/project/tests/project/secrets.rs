use std::path::Path;

use secrecy::ExposeSecret;
use waybill_core::Result;
use waybill_project::{ProjectFile, hide_password};

use crate::Folder;

fn resolve(source: &str, dotenv: &str) -> Result<String> {
    let folder = Folder::with(&format!("[integrations.shop]\nsource = '{source}'"));
    folder.write(".env", dotenv);
    let endpoint = folder.project().source(&folder.file().integrations[0])?;
    Ok(endpoint.address.expose_secret().to_owned())
}

#[test]
fn a_variable_is_escaped_for_where_it_stands() {
    for (source, value, expected) in [
        ("postgres://app:${V}@db/shop", "p@ss:/?#% é", "postgres://app:p%40ss%3A%2F%3F%23%25%20%C3%A9@db/shop"),
        ("postgres://${V}:x@db/shop", "me@corp:1", "postgres://me%40corp%3A1:x@db/shop"),
        ("postgres://${V}@db/shop", "app:p@ss", "postgres://app:p%40ss@db/shop"),
        ("postgres://app@${V}/shop", "[::1]:5433", "postgres://app@[::1]:5433/shop"),
        ("postgres://${V}/shop?user=a@b", "db:5433", "postgres://db:5433/shop?user=a@b"),
        ("postgres://${V}/shop", "/run/pg", "postgres://%2Frun%2Fpg/shop"),
        ("postgres://db/${V}", "a b?", "postgres://db/a%20b%3F"),
        ("postgres://db/shop?password=${V}", "a&b=c", "postgres://db/shop?password=a%26b%3Dc"),
        ("postgres://db/shop?${V}", "a=1&b=2", "postgres://db/shop?a=1&b=2"),
        ("${V}", "postgres://app:a%40b@db/shop", "postgres://app:a%40b@db/shop"),
        ("sqlite:${V}/shop.db", "/my data", "sqlite:/my data/shop.db"),
        ("sqlite:///data/${V}", "my shop.db", "sqlite:///data/my shop.db"),
    ] {
        assert_eq!(resolve(source, &format!("V='{value}'")).unwrap(), expected);
    }
}

#[test]
fn dotenv_is_read_as_people_write_it() {
    for (dotenv, expected) in [
        ("\u{feff}V=plain\r\nW=other\r\n", "plain"),
        ("# note\n\n  export V = spaced out  # note", "spaced out"),
        ("V=pa$$word$HOME#1\\n'", "pa$$word$HOME#1\\n'"),
        ("V=#hash", "#hash"),
        ("V= # nothing", ""),
        ("V='a \"b\" ${W} #c' # note", "a \"b\" ${W} #c"),
        (r#"V="a \"b\" \$c $d \x""#, r#"a "b" $c $d \x"#),
        ("W=in\nV=with${W}${UNSET_NAME}", "within${UNSET_NAME}"),
        ("KEY=\"line\nV=wrong\"\nV=first\nV=last", "last"),
        ("source other.sh\nV=still", "still"),
    ] {
        assert_eq!(resolve("sqlite:${V}", dotenv).unwrap(), format!("sqlite:{expected}"), "{dotenv}");
    }
}

#[test]
fn the_environment_comes_before_dotenv() {
    assert_eq!(resolve("${PATH}", "PATH=other").unwrap(), std::env::var("PATH").unwrap());
}

#[test]
fn a_missing_variable_is_named_and_a_broken_line_is_not_shown() {
    assert!(resolve("${V}", "").unwrap_err().to_string().starts_with("the variable V is not set. Export it"));
    for broken in ["V='hunter2", "V hunter2", "V=\"hunter2\"x", "V=“hunter2”"] {
        let error = resolve("${V}", &format!("W=1\n{broken}")).unwrap_err().to_string();
        assert!(error.contains("line 2 of .env") && !error.contains("hunter2"), "{error}");
    }
}

#[test]
fn passwords_are_hidden_even_when_unescaped() {
    for (address, shown) in [
        ("postgres://app:hunter2@db:5432/shop", "postgres://app:***@db:5432/shop"),
        ("postgres://app:h@un/t#e:r2@db/shop", "postgres://app:***@db/shop"),
        ("postgres://app:hun?ter2@db/shop?user=a@b", "postgres://app:***@db/shop?user=a@b"),
        ("postgres://app:h@un?ter2@db/shop", "postgres://app:***@db/shop"),
        ("postgres://db:5432/shop?user=a@b&Password=hunter2&x=1", "postgres://db:5432/shop?user=a@b&Password=***&x=1"),
        ("app:hunter2@db/shop", "app:***@db/shop"),
        ("host=db password=hunter2", "host=db password=***"),
        ("postgres://app:${PASSWORD}@db/shop", "postgres://app:${PASSWORD}@db/shop"),
        ("sqlite:a@b.db", "sqlite:a@b.db"),
    ] {
        assert_eq!(hide_password(address), shown);
    }
}

#[test]
fn errors_in_the_file_never_show_a_secret() {
    for line in [
        "sorce = 'postgres://app:hunter2@db/shop'",
        "password = 'hunter2'",
        "source = postgres://app:hunter2@db/shop",
        "source = 'postgres://app:hunter2@db/shop",
        "postgres://app:hunter2@db/shop?sslmode=require",
        "hunter2",
        "options = { api_key = 'hunter2' }",
        "destination = 'postgres://app:hunter2@db/shop'",
        "method = 'postgres://app:hunter2@db/shop'",
        "views = 1 # hunter2",
        "table = { t = { password = 'hunter2' } }",
    ] {
        let text = format!("[integrations.shop]\nsource = 'postgres://app:hunter2@db/shop'\n{line}");
        let problems = format!("{:?}", ProjectFile::parse(&text, Path::new("/"), None).unwrap_err());
        assert!(!problems.contains("hunter2"), "{problems}");
    }
}
