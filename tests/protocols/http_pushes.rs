//! Pushes over HTTP whose bytes are not as git's own first try would send them.

use crate::remote::{CI, Remote, Transport};

const JGIT: &str = r#"
import org.eclipse.jgit.api.Git;
import org.eclipse.jgit.transport.RefSpec;

class Push {
    public static void main(String[] specs) throws Exception {
        for (String spec : specs)
            for (var result : Git.open(new java.io.File(".")).push().setRefSpecs(new RefSpec(spec)).call())
                for (var update : result.getRemoteUpdates())
                    System.out.println(spec + " " + update.getStatus() + " " + update.getMessage());
    }
}"#;

/// Writes the push of `HEAD` to `topic` to `/tmp/push`, with these further objects in its pack.
fn by_hand(objects: &str) -> String {
    format!(
        r#"line="$(git rev-parse origin/topic) $(git rev-parse HEAD) refs/heads/topic"
        {{ printf '%04x%s\0 report-status side-band-64k0000' $((${{#line}} + 33)) "$line"
           {{ git rev-list --objects HEAD ^origin/topic; {objects} }} | git pack-objects -q --stdout; }} >/tmp/push
        send() {{ get -H 'Content-Type: application/x-git-receive-pack-request' "$@" https://git.test/tool.git/git-receive-pack; }}
        "#
    )
}

#[test]
fn jgit_s_gzipped_push_is_judged_like_any_other() {
    let remote = Remote::new(Transport::Https, "sha1");
    remote.machine.write(".git/Push.java", JGIT);
    let jars = ["org.eclipse.jgit", "slf4j-api", "slf4j-nop", "javaewah", "jsch"];
    let jars = jars.map(|name| format!("/usr/share/java/{name}.jar")).join(":");
    // JGit compresses a push only where that makes it smaller, as a long name does.
    let branch = format!("refs/heads/{}", "a".repeat(200));
    let script = format!(
        "change src/a.txt; java -cp {jars} .git/Push.java topic:{branch} topic:refs/heads/release/{}",
        "a".repeat(200)
    );
    remote.inside(&script).succeeds().says(&format!("{branch} OK")).says("stockade: protected-branch");
    assert!(remote.refs().contains(&branch) && !remote.refs().contains("release"));
}

#[test]
fn a_gzipped_push_must_be_whole() {
    let remote = Remote::new(Transport::Https, "sha1");
    remote.inside("head -c 300000 /dev/urandom >large; change large").succeeds();
    let send = |filter: &str, coding: &str| {
        format!("{} {filter} </tmp/push | send -H 'Content-Encoding: {coding}' --data-binary @-", by_hand(""))
    };
    remote.refuses(&send("(gzip | head -c 40)", "gzip"), "malformed-request");
    remote.refuses(&send("cat", "gzip"), "malformed-request");
    remote.refuses(&send("cat", "br"), "malformed-request").says("with gzip");
    remote.takes(&send("gzip", "x-gzip")).says("ok refs/heads/topic");
    remote.at_server("git -C tool.git fsck");
}

#[test]
fn an_approved_push_is_sent_as_it_was_stored() {
    let remote = Remote::new(Transport::Https, "sha1");
    let push =
        |objects: &str, note: &str| format!("{} send -H 'Baggage: {note}' --data-binary @/tmp/push", by_hand(objects));
    remote.inside(&format!("change {CI}; {}", push("", "reviewed"))).says("Rule: change-controls");
    remote.machine.review_latest("approve").succeeds();
    remote.takes(&push("echo smuggled | git hash-object -w --stdin;", "swapped"));
    assert_eq!(remote.http.as_ref().unwrap().seen().pop().unwrap().headers["baggage"], "reviewed");
    remote.at_server("git -C tool.git cat-file --batch-all-objects --batch").never_says("smuggled");
}

#[test]
fn a_push_too_large_to_store_gets_only_its_pack_from_the_retry() {
    let remote = Remote::new(Transport::Https, "sha1");
    let push = |note: &str| format!("git -c http.extraHeader='Baggage: {note}' push");
    let work = format!("head -c 1500000 /dev/urandom >large; git add large; change {CI}");
    remote.refuses(&format!("{work}; {}", push("reviewed")), "change-controls");
    remote.machine.review_latest("approve").succeeds();
    remote.takes(&push("swapped"));
    assert_eq!(remote.http.as_ref().unwrap().seen().pop().unwrap().headers["baggage"], "reviewed");
    remote.at_server("git -C tool.git fsck");
}
