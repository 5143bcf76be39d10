use std::{fs, os::unix::fs::PermissionsExt};

use secrecy::ExposeSecret;
use waybill_project::{Added, Draft, Problems, Project, Warehouse};

use crate::Folder;

fn add(folder: &Folder, name: &str, source: &str, draft: &Draft) -> Result<Added, Problems> {
    let project = folder.project();
    project.add(name, &project.address(source), folder.file().destination(None).unwrap(), draft)
}

#[test]
fn adding_leaves_the_rest_of_the_file_as_it_was() {
    let before = "\u{feff}# Ours\r\n[integrations.a]\r\nsource = 'sqlite:a' # why\r\n# every = '1h'";
    let folder = Folder::with(before);
    let mut draft = Draft::default();
    draft.set("every", "15m");
    draft.push(Some("sales.orders"), "exclude", "card");
    draft.push(None, "tables", "sales.*");
    add(&folder, "my shop", "sqlite:b", &draft).unwrap();
    let added = r#"

[integrations."my shop"]
source = "sqlite:b"
every = "15m"
tables = ["sales.*"]

[integrations."my shop".table."sales.orders"]
exclude = ["card"]
"#;
    assert_eq!(folder.read(Project::FILE), before.to_owned() + &added.replace('\n', "\r\n"));
}

#[test]
fn a_password_moves_to_a_private_ignored_dotenv_and_still_works() {
    for typed in ["hunter2", "h%40%27%22%24%7BPATH%7D%5C%0A%20%23"] {
        for form in ["postgres://app:PW@db/shop", "postgres://db/shop?password=PW&sslmode=require"] {
            let (folder, address) = (Folder::with(""), form.replace("PW", typed));
            assert_eq!(add(&folder, "shop", &address, &Draft::default()).unwrap().variables, ["SHOP_PASSWORD"]);
            assert!(folder.read(Project::FILE).contains(&form.replace("PW", "${SHOP_PASSWORD}")));
            let source = folder.project().source(&folder.file().integrations[0]).unwrap();
            assert_eq!(source.address.expose_secret(), address);
            assert_eq!(fs::metadata(folder.path(".env")).unwrap().permissions().mode() & 0o777, 0o600);
            assert_eq!(folder.read(".gitignore"), ".env\n");
        }
    }
}

#[test]
fn a_variable_that_is_in_use_keeps_its_value() {
    let folder = Folder::with("");
    folder.write(".env", "SHOP_PASSWORD=theirs");
    add(&folder, "shop", "postgres://app:ours@db/shop", &Draft::default()).unwrap();
    assert_eq!(folder.read(".env"), "SHOP_PASSWORD=theirs\nSHOP_PASSWORD_2='ours'\n");
}

#[test]
fn a_refused_addition_writes_nothing() {
    let before = "[integrations.shop]\nsource = 'sqlite:a'\n";
    let folder = Folder::with(before);
    let mut wrong = Draft::default();
    wrong.set("every", "often");
    assert!(add(&folder, "SHOP", "postgres://app:x@db/shop", &Draft::default()).is_err());
    assert!(add(&folder, "other", "postgres://app:x@db/shop", &wrong).is_err());
    assert_eq!(folder.read(Project::FILE), before);
    assert_eq!(fs::read_dir(folder.0.path()).unwrap().count(), 1);
}

#[test]
fn a_new_destination_does_not_move_existing_integrations() {
    let folder = Folder::with("[integrations.a]\nsource = 'sqlite:a'\n");
    let project = folder.project();
    let elsewhere = Warehouse::at(project.address("duckdb:other.duckdb"));
    project.add("b", &project.address("sqlite:b"), &elsewhere, &Draft::default()).unwrap();
    let urls: Vec<_> = folder.file().integrations.iter().map(|each| each.destination.url.to_string()).collect();
    assert_eq!(urls, ["duckdb:warehouse.duckdb", "duckdb:other.duckdb"]);
}

#[test]
fn removing_keeps_other_comments_and_every_environment() {
    let folder = Folder::with(
        "# The file\n\n# About a\n[integrations.a]\nsource = 'sqlite:a'\n[integrations.a.table.t]\nwhere = 'x'\n\n\
         # About b\n[integrations.b]\nsource = 'sqlite:b'\n\n[env.prod.integrations.a]\nviews = true\n",
    );
    folder.project().remove("a").unwrap();
    let text = folder.read(Project::FILE);
    assert!(text.contains("# The file\n\n# About b\n[integrations.b]\n") && !text.contains("About a"), "{text}");
    let prod = Project::open(folder.0.path(), Some("prod")).unwrap().file().unwrap();
    assert_eq!(prod.integrations, folder.file().integrations);
    folder.project().remove("b").unwrap();
    assert!(folder.read(Project::FILE).contains("# The file"));
    assert_eq!(folder.file().integrations, []);
}

#[test]
fn additions_at_the_same_time_all_arrive() {
    let folder = &Folder::with("");
    std::thread::scope(|scope| {
        for name in ["a", "b", "c", "d"] {
            scope.spawn(move || add(folder, name, "sqlite:x", &Draft::default()).unwrap());
        }
    });
    assert_eq!(folder.file().integrations.len(), 4);
}
