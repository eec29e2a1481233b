use crate::registry::{PASSWORD, Site, assert_a_write_was_refused};
use crate::support::Finish;

#[test]
fn go_builds_from_a_proxy_and_then_from_its_cache() {
    let Site { machine, index, files, ca } = &Site::new();
    let (source, versions) = (index.folder.join("firm.test/greet@v1.0.0"), index.folder.join("firm.test/greet/@v"));
    machine.write(source.join("go.mod"), "module firm.test/greet\n");
    machine.write(source.join("greet.go"), "package greet\nconst Word = \"hello\"\n");
    machine.write(versions.join("v1.0.0.mod"), "module firm.test/greet\n");
    machine.write(versions.join("v1.0.0.info"), r#"{"Version":"v1.0.0"}"#);
    let pack = "zip -qrD firm.test/greet/@v/v1.0.0.zip firm.test/greet@v1.0.0";
    machine.outside(&format!("cd {}; {pack}", index.folder.display()));
    // The first proxy has nothing.
    machine.write("../.config/go/env", format!("GOPROXY={},{}\nGOSUMDB=off\n", files.url, index.url_with_login()));
    machine.write("go.mod", "module app\ngo 1.21\nrequire firm.test/greet v1.0.0\n");
    machine
        .write("main.go", "package main\nimport \"firm.test/greet\"\nfunc main() { println(greet.Word, \"from go\") }");

    let run = |script: &str| machine.session(&["-p", "go"], script).env("SSL_CERT_FILE", ca).finish();
    for _ in 0..2 {
        run("env; go mod tidy; go run .").succeeds().says("hello from go").never_says(PASSWORD);
        assert_eq!(index.count(".zip"), 1);
    }
    assert!(!machine.has("../go"));

    run(&format!("curl -fsS -T go.mod {}/", index.url)).fails("read-only-host");
    assert_a_write_was_refused(machine);
    index.assert_only_read();
}
