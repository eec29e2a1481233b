use crate::registry::{PASSWORD, Site, assert_cannot_publish};
use crate::support::Finish;

const RUST: &[&str] = &["-p", "rust"];

/// The crate `greet`, and a project that needs it.
fn site(dependency: &str) -> Site {
    let site = Site::new();
    let Site { machine, index, files, .. } = &site;
    machine.write(files.folder.join("greet-1.0.0/Cargo.toml"), "[package]\nname = 'greet'\nversion = '1.0.0'");
    machine.write(files.folder.join("greet-1.0.0/src/lib.rs"), "pub const WORD: &str = \"hello\";");
    let pack = format!("cd {}; tar czf greet.crate greet-1.0.0; sha256sum greet.crate", files.folder.display());
    let sum = &machine.outside(&pack).stdout[..64];
    let record = format!(r#"{{"name":"greet","vers":"1.0.0","deps":[],"features":{{}},"cksum":"{sum}"}}"#);
    machine.write(index.folder.join("gr/ee/greet"), record);
    let config = format!(r#"{{"dl":"{}/{{crate}}.crate","api":"{}"}}"#, files.url, index.url);
    machine.write(index.folder.join("config.json"), config);

    let package = "[package]\nname = 'app'\nversion = '1.0.0'\nedition = '2021'";
    machine.write("Cargo.toml", format!("{package}\n[dependencies]\ngreet = {dependency}"));
    machine.write("src/main.rs", "fn main() { println!(\"{} from cargo\", greet::WORD) }");
    site
}

fn use_mirror(Site { machine, index, ca, .. }: &Site) {
    let mirror = format!("source.crates-io.replace-with = 'mirror'\nsource.mirror.registry = 'sparse+{}/'", index.url);
    machine.write("../.cargo/config.toml", format!("{mirror}\nhttp.cainfo = '{ca}'"));
}

#[test]
fn cargo_builds_from_a_mirror_and_then_from_its_cache() {
    let site = site("'1'");
    use_mirror(&site);
    for _ in 0..2 {
        site.machine.inside(RUST, "rm -rf target; cargo run").succeeds().says("hello from cargo");
        assert_eq!(site.files.count("greet.crate"), 1);
    }
    assert!(!site.machine.has("../.cargo/registry"));
}

#[test]
fn cargo_reads_a_named_registry_without_its_token_and_cannot_publish() {
    let site = site("{ version = '1', registry = 'firm' }");
    let Site { machine, index, ca, .. } = &site;
    let firm = format!("[registries.firm]\nindex = 'sparse+{}/'\ntoken = '{PASSWORD}'", index.url);
    machine.write(
        "../.cargo/config.toml",
        format!("http.cainfo = '{ca}'\nsource.crates-io.replace-with = 'firm'\n{firm}"),
    );
    machine.inside(RUST, "cargo fetch; cat /.cargo/config.toml; env").succeeds().says("firm").never_says(PASSWORD);

    let publish = "CARGO_REGISTRIES_FIRM_TOKEN=any cargo publish --registry firm --no-verify --allow-dirty";
    assert_cannot_publish(machine, "rust", |flags| machine.inside(flags, publish));
    index.assert_only_read();
}

#[test]
fn a_cargo_config_in_the_workspace_widens_nothing() {
    let (site, other) = (site("'1'"), Site::new());
    use_mirror(&site);
    site.machine.write(".cargo/config.toml", format!("registries.other.index = 'sparse+{}/'", other.index.url));
    let mut show = site.machine.stockade(&["profile", "show", "rust"]);
    let shown = show.env("CARGO_HOME", site.machine.workspace.join(".cargo")).finish().succeeds();
    shown.says(&site.index.host).says(&site.files.host).never_says(&other.index.host);
    assert_eq!(other.index.server.connections(), 0);
}

#[test]
fn an_included_config_counts_unless_it_is_in_a_workspace() {
    let site = site("'1'");
    use_mirror(&site);
    site.machine.outside("cp ../.cargo/config.toml mirror.toml; cp mirror.toml ../.cargo");
    site.machine.write("../.cargo/config.toml", "include = ['../project/mirror.toml']");
    site.machine.inside(RUST, "true").exits(125).says("mirror.toml: it is in a workspace");
    site.machine.write("../.cargo/config.toml", "include = ['mirror.toml']");
    site.machine.inside(RUST, "cargo fetch").succeeds();
}
