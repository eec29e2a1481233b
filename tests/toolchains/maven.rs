use std::fs;
use std::os::unix::fs::symlink;

use crate::registry::{PASSWORD, Site, assert_a_write_was_refused};
use crate::support::Finish;

/// Debian's Java packages, laid out as a repository.
const PACKAGES: &str = "/usr/share/maven-repo";

fn holds_a_jar(version: &fs::DirEntry) -> bool {
    version
        .path()
        .read_dir()
        .into_iter()
        .flatten()
        .flatten()
        .any(|file| file.path().extension() == Some("jar".as_ref()))
}

#[test]
fn maven_builds_from_a_mirror_and_then_from_its_cache() {
    let Site { machine, index, files, ca } = &Site::new();
    symlink(PACKAGES, index.folder.join("maven")).unwrap();
    let settings = format!(
        "<settings><servers><server><id>firm</id><username>me</username><password>{PASSWORD}</password></server></servers>
         <mirrors><mirror><id>firm</id><url>{}/maven</url><mirrorOf>*,!team</mirrorOf></mirror></mirrors>
         <profiles><profile><id>team</id><repositories><repository><id>team</id><url>{}</url></repository></repositories>
         </profile></profiles><activeProfiles><activeProfile>team</activeProfile></activeProfiles></settings>",
        index.url, files.url
    );
    machine.write("../.m2/settings.xml", settings);
    machine.write(
        "pom.xml",
        "<project><modelVersion>4.0.0</modelVersion><groupId>test</groupId><artifactId>app</artifactId>
         <version>1</version><properties><maven.compiler.source>8</maven.compiler.source>
         <maven.compiler.target>8</maven.compiler.target></properties></project>",
    );
    let main = "public static void main(String[] a) { System.out.println(\"hello from maven\"); }";
    machine.write("src/main/java/App.java", format!("public class App {{ {main} }}"));

    let versions = fs::read_dir(format!("{PACKAGES}/org/apache/maven/plugins/maven-compiler-plugin")).unwrap();
    let version = versions.flatten().find(holds_a_jar).unwrap().file_name();
    let goal = format!("org.apache.maven.plugins:maven-compiler-plugin:{}:compile", version.display());
    let run = |script: &str| machine.session(&["-p", "java"], script).env("SSL_CERT_FILE", ca).finish();
    run("cat ~/.m2/settings.xml")
        .succeeds()
        .says("*,!team")
        .says(&files.url)
        .says("stays outside")
        .never_says(PASSWORD);
    let downloads = [(); 2].map(|()| {
        run(&format!("rm -rf target; mvn -B -q {goal}; java -cp target/classes App"))
            .succeeds()
            .says("hello from maven");
        index.count(".jar")
    });
    assert!(downloads[0] > 0 && downloads[1] == downloads[0], "{downloads:?}");
    assert!(!machine.has("../.m2/repository"));

    run(&format!("curl -fsS -T pom.xml {}/maven/", index.url)).fails("read-only-host");
    assert_a_write_was_refused(machine);
    index.assert_only_read();
}
