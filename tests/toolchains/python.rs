use crate::registry::{PASSWORD, Site, assert_cannot_publish};
use crate::support::{Finish, Machine, Run};

pub fn write_wheel(machine: &Machine, folder: &std::path::Path, name: &str) -> String {
    let (source, info) = (folder.join(name), format!("{name}-1.0.dist-info"));
    machine.write(source.join(format!("{name}.py")), "print('hello from a wheel')");
    machine.write(source.join(&info).join("METADATA"), format!("Metadata-Version: 2.1\nName: {name}\nVersion: 1.0\n"));
    machine.write(source.join(&info).join("WHEEL"), "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n");
    machine.write(source.join(&info).join("RECORD"), "");
    let wheel = format!("{name}-1.0-py3-none-any.whl");
    machine.outside(&format!("cd {}; zip -qr ../{wheel} .", source.display()));
    wheel
}

/// The package `greet`, on a mirror whose URL holds a password.
fn site() -> Site {
    let site = Site::new();
    let Site { machine, index, files, ca } = &site;
    for name in ["greet", "pip"] {
        let wheel = write_wheel(machine, &files.folder, name);
        let page = format!("<!DOCTYPE html><a href=\"{}/{wheel}\">{wheel}</a>", files.url);
        machine.write(index.folder.join(format!("simple/{name}/index.html")), page);
    }
    let url = index.url_with_login();
    machine.write("../.config/pip/pip.conf", format!("[global]\ncert = {ca}\n[install]\nindex-url = {url}/simple"));
    machine.write("../.config/uv/uv.toml", format!("[[index]]\nurl = '{url}/simple'\ndefault = true"));
    site
}

fn run(site: &Site, script: &str) -> Run {
    site.machine.session(&["-p", "python"], script).env("SSL_CERT_FILE", &site.ca).finish()
}

#[test]
fn pip_installs_from_a_mirror_and_then_from_its_cache() {
    let site = site();
    for _ in 0..2 {
        let script = "pip install --target /tmp/lib greet; PYTHONPATH=/tmp/lib python3 -m greet";
        run(&site, script).succeeds().says("hello from a wheel");
        assert_eq!(site.files.count("greet-1.0-py3-none-any.whl"), 1);
    }
    assert!(!site.machine.has("../.cache"));
}

#[test]
fn uv_installs_from_a_mirror_and_then_from_its_cache_and_cannot_publish() {
    let site = site();
    site.machine.write("pyproject.toml", "[project]\nname = 'app'\nversion = '1'\ndependencies = ['greet']");
    let downloads = [(); 2].map(|()| {
        run(&site, "rm -rf .venv; uv run python -m greet").succeeds().says("hello from a wheel");
        site.files.count("greet-1.0-py3-none-any.whl")
    });
    assert!(downloads[0] > 0 && downloads[1] == downloads[0], "{downloads:?}");

    let wheel = write_wheel(&site.machine, &site.machine.workspace, "app");
    let publish = format!("uv publish --publish-url {}/upload --token any {wheel}", site.index.url);
    assert_cannot_publish(&site.machine, "python", |flags| {
        site.machine.session(flags, &publish).env("SSL_CERT_FILE", &site.ca).finish()
    });
    site.index.assert_only_read();
}

#[test]
fn a_password_in_a_mirrors_url_stays_outside() {
    let site = site();
    let script = "cat /etc/pip.conf /etc/uv/uv.toml; env";
    let first = run(&site, script).succeeds().never_says(PASSWORD).never_says("cannot learn");
    first.says(&format!("index-url = {}/simple", site.index.url)).says("kind = \"static\"");
    run(&site, script).succeeds().never_says("stays outside");
    let remembered = site.machine.outside(&format!("cat {}/registries/*", site.machine.state.display()));
    assert_eq!(remembered.stdout.matches(&site.files.host).count(), 2, "each tool learns the download host");
    remembered.never_says(PASSWORD);
}

#[test]
fn a_page_of_links_in_the_workspace_is_refused() {
    for (file, section) in
        [("../.config/pip/pip.conf", "[global]\nfind-links = PAGE"), ("../.config/uv/uv.toml", "find-links = ['PAGE']")]
    {
        let site = site();
        let settings = site.machine.read(file).replace("[global]", "");
        let run_with = |page: &str| {
            let page = site.machine.write(page, "<!DOCTYPE html>").display().to_string();
            site.machine.write(file, section.replace("PAGE", &page) + "\n" + &settings);
            run(&site, "true")
        };
        run_with("links.html").exits(125).says("links.html: it is in a workspace");
        run_with("../links.html").succeeds().never_says("cannot learn");
    }
}
