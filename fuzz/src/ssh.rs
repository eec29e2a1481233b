//! The command of an SSH session. What the gate takes must mean the same to the server's shell as it did to the gate.

use policy::git::SshCommand;

pub fn command(bytes: &[u8]) -> bool {
    let Some(command) = SshCommand::parse(bytes) else { return false };
    let (sent, path) = (command.to_string(), command.path.as_str());
    assert_eq!(SshCommand::parse(sent.as_bytes()).as_ref(), Some(&command));
    assert!(bytes.strip_suffix(b"'").unwrap_or(bytes).ends_with(path.as_bytes()), "{path}");

    // A shell sees one of git's two programs, and one argument that is no option.
    let words: Vec<_> = sent.split('\'').collect();
    assert!(matches!(words[..], ["git-upload-pack " | "git-receive-pack ", only, ""] if only == path), "{sent}");
    assert_eq!(sent.starts_with("git-receive-pack"), bytes[4..].starts_with(b"receive-pack "));
    assert!(!path.is_empty() && !path.starts_with('-'), "{path}");

    // Whether or not the server decodes it, the path has the same folders, and leaves none of them.
    let decoded = decode(path);
    assert_eq!(decode(&decoded), decoded);
    assert_eq!(decoded.matches('/').count(), path.matches('/').count(), "{path}");
    for reading in [path, &decoded] {
        assert!(!reading.contains(|c: char| c.is_control() || "'\"\\`$;&|<>!*?[#".contains(c)), "{path}");
        assert!(reading.split('/').all(|segment| segment.trim() != ".."), "{path}");
    }
    let host = "forge.test".parse().expect("it is a host");
    assert_eq!(command.path.repository(&host), profiles::Repository::at(&host, &decoded));
    true
}

/// Apart from the gate's own decoder, so that each checks the other.
fn decode(path: &str) -> String {
    let mut parts = path.split('%');
    let mut bytes = parts.next().unwrap_or_default().as_bytes().to_vec();
    for part in parts {
        let (digits, rest) = part.split_at(2);
        bytes.extend(hex::decode(digits).expect("an escape is whole"));
        bytes.extend(rest.bytes());
    }
    String::from_utf8(bytes).expect("it decodes to text")
}

pub fn commands() -> Vec<Vec<u8>> {
    let lines = [
        "git-upload-pack '/acme/tool.git'",
        "git-receive-pack 'v3/acme/My%20Project%20(2)/caf%C3%A9'",
        "git upload-pack ~dev/./tool.git",
        "git-receive-pack '/srv/my tool/.a/b.c/'",
    ];
    lines.map(Vec::from).into()
}

#[test]
fn seeded_mutations_keep_the_invariants() {
    const PIECES: &[&str] =
        &["'", "'\\''", " ", "%", "%2f", "%2E", "%25", "%27", "%+1", "%0a", "%c3", ".", "..", "/", "-", "\n", "é", ";"];
    let mut random = fastrand::Rng::with_seed(1);
    let mut below = |bound: usize| random.usize(..bound);
    let seeds = commands();
    let mut taken = 0;
    for _ in 0..50_000 {
        let mut line = seeds[below(seeds.len())].clone();
        for _ in 0..=below(3) {
            let start = below(line.len() + 1);
            let end = line.len().min(start + below(3));
            let piece = if below(4) == 0 { vec![below(256) as u8] } else { PIECES[below(PIECES.len())].into() };
            line.splice(start..end, piece);
        }
        taken += usize::from(command(&line));
    }
    assert!((1000..49_000).contains(&taken), "{taken}");
}
