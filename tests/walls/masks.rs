//! Secret files in the workspace.

use crate::git::repository;
use crate::support::{Live, Machine};

const SECRET: &str = "fake-secret";

#[test]
fn secrets_are_masked_at_any_depth() {
    let machine = Machine::new();
    machine.write("a/b/.env.example", "sample");
    for path in [".pgpass", "a/.netrc", "a/b/c/d/e/f/g/h/server.key", "a/.aws/credentials", "odd name/é/id_rsa"] {
        machine.write(path, SECRET);
        machine
            .inside(&[], &format!("cat a/b/.env.example '{path}'"))
            .fails("Permission denied")
            .says("sample")
            .never_says(SECRET);
    }
}

#[test]
fn a_masked_file_cannot_be_changed_moved_or_linked() {
    let machine = Machine::new();
    machine.write("a/.pgpass", SECRET);
    for change in ["echo x > $f", "chmod 644 $f", "ln $f link", "mv $f moved", "rm -f $f", "mv ${f%/*} folder"] {
        machine.inside(&[], &format!("f=a/.pgpass; {change}")).fails_at_a_mount();
        machine.inside(&[], &format!("f=b/plain; mkdir -p b; touch $f; {change}")).succeeds();
        machine.outside("rm -rf link moved folder b");
    }
    assert_eq!(machine.read("a/.pgpass"), SECRET);
}

#[test]
fn a_secret_name_masks_the_file_that_it_links_to() {
    let machine = Machine::new();
    machine.write("settings", SECRET);
    machine.inside(&[], "cat settings").succeeds().says(SECRET);
    machine.outside("ln -s settings .env");
    machine.inside(&[], "rm .env || cat settings").fails("Permission denied");
    machine.inside(&[], "cat settings").fails("Permission denied").never_says(SECRET);
}

#[test]
fn tracked_files_stay_visible() {
    let machine = repository();
    machine.inside(&[], "true").succeeds();
    machine.write("fixtures/test.pem", "fixture");
    machine.outside("git add -A; git commit -m fixture");
    machine.write("fixtures/real.pem", SECRET);
    machine.inside(&[], "cat fixtures/*.pem").fails("Permission denied").says("fixture").never_says(SECRET);
}

#[test]
fn git_add_all_passes_over_masked_files() {
    let machine = repository();
    for path in [".env", "a/server.key", "a/.aws/credentials", "odd [name]/id_rsa", "a/plain"] {
        machine.write(path, "text");
    }
    machine.inside(&[], "git add -A; git commit -m all").succeeds();
    assert_eq!(machine.outside("git ls-files").stdout, "README\na/plain\n");
}

#[test]
fn a_forged_index_entry_unmasks_nothing() {
    let machine = repository();
    machine.write(".env", SECRET);
    machine.inside(&[], "git update-index --add --cacheinfo 100644,$(git hash-object README),.env").succeeds();
    machine.inside(&[], "git ls-files; cat .env").fails("Permission denied").says("README").never_says(SECRET);
    machine.outside("git add .env");
    machine.inside(&[], "cat .env").succeeds().says(SECRET);
}

#[test]
fn a_folder_renamed_to_a_scratch_name_unmasks_nothing() {
    let machine = Machine::new();
    machine.write("app/config/.pgpass", SECRET);
    machine.folder("plain");
    machine.inside(&[], "mv app node_modules || mv app/config app/target || mv plain target").succeeds();
    machine.inside(&[], "ls -d target; grep -r fake .").fails("Permission denied").never_says(SECRET);
}

#[test]
fn a_closed_folder_unmasks_nothing() {
    for mode in ["000", "100", "400"] {
        let machine = Machine::new();
        machine.write("app/.pgpass", SECRET);
        machine.inside(&[], &format!("chmod {mode} app")).succeeds();
        machine.inside(&[], "chmod 755 app || true; cat app/.pgpass").fails("Permission denied").never_says(SECRET);
        machine.outside("chmod 755 app; cat app/.pgpass").says(SECRET);
    }
}

#[test]
fn a_mask_and_a_seal_return_after_the_host_replaces_the_file() {
    let machine = repository();
    machine.write("app/.pgpass", SECRET);
    let script = "echo ready; read go
        for try in $(seq 3000); do test -r app/.pgpass -o -w .envrc || break; sleep 0.02; done
        cat .envrc; cat app/.pgpass || echo masked; echo >> .envrc || echo sealed";
    machine.write(".envrc", "old\n");
    let session = Live::start(&mut machine.session(&[], script));
    machine.outside("sed -i s/$/-new/ app/.pgpass; sed -i s/old/Renamed/ .envrc");
    session.resume().succeeds().says("Renamed\nmasked\nsealed").never_says(SECRET);
}
